import fcntl
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import torch

import fork_server
from helpers import CHECKOUT, tiny_split
from studies import AWKWARD, OPTIONAL_WORK, Study

torch.set_num_threads(1)
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"  # a spinning thread takes another test's core


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="all trials, and the tests marked full")
    parser.addoption("--renew-golden", action="store_true", help="after raising a version")
    parser.addoption("--renew-plans", action="store_true", help="if studies are meant to rerun")


def pytest_generate_tests(metafunc):
    """A test with a `trial` runs for the marker's seeds, and for 20 of them under --full."""
    if "trial" in metafunc.fixturenames:
        sample = metafunc.definition.get_closest_marker("trials").args
        metafunc.parametrize("trial", range(20) if metafunc.config.option.full else sample)


def pytest_collection_modifyitems(config, items):
    left_out = [] if config.option.full else [n for n in items if n.get_closest_marker("full")]
    config.hook.pytest_deselected(items=left_out)
    # Studies first, so that one process makes the shared ones while another has other work.
    kept = (item for item in items if item not in left_out)
    items[:] = sorted(kept, key=lambda item: "warm_starts" not in item.fixturenames)


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("CAPSWITCH_TEST_DATA", CHECKOUT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"no real data in {folder}; set CAPSWITCH_TEST_DATA")
    return folder.resolve()


@pytest.fixture
def split(tmp_path):
    return tiny_split(tmp_path)


@pytest.fixture(scope="session")
def warm_starts():
    with tempfile.TemporaryDirectory() as folder:  # a socket's path must be short
        Study.fork_server = f"{folder}/socket"
        command = [sys.executable, fork_server.__file__, Study.fork_server]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
            assert server.stdout.readline() == b"ready\n"
            yield
            server.kill()


def shared_study(tmp_path_factory, name, make):
    """Run by snakemake, then by dvc repro, and committed. All test processes share it."""
    base = tmp_path_factory.getbasetemp()
    root = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / name
    with root.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not root.exists():
            study = make(root)
            (root / "dvc_worked.txt").unlink(missing_ok=True)
            printed = study.run("snakemake", "--cores", "8", cold=name == "finished")
            (root / "snakemake.txt").write_text(printed)
            assert study.rl_changed_the_weights(), "the tests of RL would compare CE's weights"
            with study.watching() as worked:
                study.run("dvc", "repro")
            study.commit()
            (root / "dvc_worked.txt").write_text(" ".join(worked))
    assert (root / "dvc_worked.txt").exists(), "the shared study failed in an earlier test"
    return Study(root)


@pytest.fixture(scope="session")
def finished(tmp_path_factory, warm_starts):
    """Without the optional stages, which keeps its many reruns quick."""
    return shared_study(tmp_path_factory, "finished", Study.new)


@pytest.fixture(scope="session")
def complete(tmp_path_factory, finished):
    """With every stage, and with awkward text in the test images' first references."""

    def make(root):
        study = finished.copy(root)
        study.set(OPTIONAL_WORK)
        for image in range(48, 56):
            study.edit_caption(image, AWKWARD[image % 3])
        return study

    return shared_study(tmp_path_factory, "complete", make)


@pytest.fixture
def study(finished, tmp_path):
    """A copy to change, under a path with a space in it."""
    return finished.copy(tmp_path / "a copy")


@pytest.fixture
def inside(study, monkeypatch):
    monkeypatch.chdir(study.folder)
    return study
