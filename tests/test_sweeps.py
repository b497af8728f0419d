"""Sweeps through the real queue of DVC, which runs each experiment in a copy of the study."""

import re
import shutil

import pytest

from capswitch.core.digests import Digests
from capswitch.pipeline.queued import share_caches
from capswitch.stages.shared.task import EMBEDDINGS

from studies import STAGES, client_of, runs_of

PLUGIN = """from capswitch.extend import metric
from counting import count

@metric("words")
def words(captions):
    return map(count, captions)
"""


def stages_that_worked(printed):
    return set(re.findall(r"(\w+)(?:/[\w.+-]+)?: done in", printed))


@pytest.mark.full
@pytest.mark.parametrize("is_in_dvc", [True, False], ids=["after dvc repro", "after snakemake"])
def test_a_sweep_runs_only_what_follows_its_key_and_logs_to_the_study(study, is_in_dvc):
    """The data has a relative path, and Git knows neither the plug-in nor its module."""
    if not is_in_dvc:
        (study.folder / "dvc.lock").unlink()
        shutil.rmtree(study.folder / ".dvc" / "cache")
        study.commit()
    (study.folder / "idea.py").write_text(PLUGIN)
    (study.folder / "counting.py").write_text("def count(text): return len(text.split())")
    study.set({"plugins": ["idea.py"], "evaluate.metrics": ["words"], "tracking.enabled": True})
    before = study.outputs()

    study.run("dvc", "exp", "run", "--queue", "-S", "rl.lr=0.002,0.003")
    printed = study.run("dvc", "exp", "run", "--run-all", "--jobs", "2")

    assert stages_that_worked(printed) == set(STAGES[STAGES.index("rl") :]), printed
    assert study.outputs() == before
    parents, children = runs_of(client_of(study))
    assert sorted(run.data.params["rl.lr"] for run in parents) == ["0.002", "0.003"]
    assert {run.info.status for run in parents} == {"FINISHED"}
    assert all(run.info.artifact_uri.startswith(f"{study.folder}/mlruns") for run in parents)
    assert children and all("val/words" in run.data.metrics for run in children)


def test_an_experiments_copy_has_the_studys_digests_and_embeddings(tmp_path, monkeypatch):
    monkeypatch.setenv("DVC_ROOT", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    digests = Digests()
    digests.file(re.__file__)
    digests.save()
    copy = tmp_path / ".dvc" / "tmp" / "exps" / "one"
    copy.mkdir(parents=True)
    monkeypatch.chdir(copy)
    for _ in range(2):  # as each of DVC's stages does
        share_caches()
    assert re.__file__ in Digests().known
    (EMBEDDINGS / "shard").touch()
    shutil.rmtree(copy)
    assert (tmp_path / EMBEDDINGS / "shard").exists()
