"""`capswitch upgrade` rewrites what `init` generated, keeps the user's edits, and loses nothing."""

import hashlib
from pathlib import Path

import pytest
from dvc.schema import COMPILED_LOCKFILE_SCHEMA
from dvc.utils.serialize import load_yaml, modify_yaml

from capswitch.cli import main
from capswitch.core import locks
from capswitch.pipeline.launcher import WORKFLOW_LOCK
from capswitch.pipeline.template import DVC_YAML, former_texts, generated_files

from studies import ARCHIVES, Study, unpack_study

PROFILE = Path("profiles/default/config.yaml")
UP_TO_DATE = "This study's files are up to date.\n"
MY_STAGE = {"cmd": "python mine.py", "deps": ["results/ce"], "outs": ["mine.txt"]}


@pytest.fixture
def release():
    return "5c69070"


@pytest.fixture(autouse=True)
def in_a_released_study(tmp_path, monkeypatch, release):
    unpack_study(release, "finished", tmp_path / "study")
    monkeypatch.chdir(tmp_path / "study")


def upgrade(capsys, status=0):
    assert main(["upgrade"]) == status
    return "".join(capsys.readouterr())


def contents():
    paths = (path for path in Path().rglob("*") if ".capswitch" not in path.parts)
    return {path: path.read_bytes() for path in paths if path.is_file()}


def replace_text(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def locked_outputs():
    """Return each output's stage and hash."""
    stages = COMPILED_LOCKFILE_SCHEMA(load_yaml("dvc.lock"))["stages"]
    return {out["path"]: (name, out["md5"]) for name in stages for out in stages[name]["outs"]}


@pytest.mark.parametrize("release", ARCHIVES)
def test_unedited_files_become_those_of_a_new_study_and_nothing_else_changes(capsys):
    before = contents()
    assert "Updated dvc.yaml.\n" in upgrade(capsys)
    after = contents()
    generated = {path: text.encode() for path, text in generated_files().items()}
    assert after == before | generated | {Path("dvc.lock"): after[Path("dvc.lock")]}
    assert upgrade(capsys) == UP_TO_DATE
    assert contents() == after


@pytest.mark.parametrize("last_stage", ["report", "ce"], ids=["finished", "killed in RL"])
def test_each_output_keeps_its_hash_under_its_new_stage(capsys, last_stage):
    order = list(load_yaml(DVC_YAML)["stages"])
    with modify_yaml("dvc.lock") as lock:
        for name in order[order.index(last_stage) + 1 :]:
            del lock["stages"][name]
    before = locked_outputs()
    upgrade(capsys)
    after = locked_outputs()
    assert {path: md5 for path, (_, md5) in after.items()} == {
        path: md5 for path, (_, md5) in before.items()
    }
    assert (after["results/corpus"][0], after["results/ce"][0]) == ("features", "rl")
    assert set(load_yaml("dvc.lock")["stages"]) <= set(load_yaml(DVC_YAML)["stages"])


@pytest.mark.parametrize("release", ARCHIVES)
def test_the_users_edits_are_kept(capsys):
    with modify_yaml(DVC_YAML) as pipeline:  # which lays the file out anew, as `dvc stage add` does
        pipeline["stages"]["mine"] = MY_STAGE
        pipeline["stages"]["report"]["deps"].append("notes.txt")
        pipeline["stages"]["features"]["frozen"] = True
        del pipeline["plots"]
    replace_text(PROFILE, "cores: all", "cores: 3\nkeep-going: true")
    replace_text(Path("Snakefile"), "rule default:", "# mine\nrule default:")
    before = contents()
    assert "Updated dvc.yaml, with your edits." in upgrade(capsys)

    Path("expected.yaml").write_text(generated_files()[DVC_YAML])
    expected = load_yaml("expected.yaml")
    expected["stages"]["mine"] = MY_STAGE
    expected["stages"]["report"]["deps"].append("notes.txt")
    expected["stages"]["features"]["frozen"] = True
    del expected["plots"]
    assert load_yaml(DVC_YAML) == expected
    assert {"cores": 3, "keep-going": True, "quiet": ["host"]}.items() <= load_yaml(PROFILE).items()
    assert Path("Snakefile").read_bytes() == before[Path("Snakefile")]
    assert Path("dvc.yaml.old").read_bytes() == before[DVC_YAML]
    assert upgrade(capsys) == UP_TO_DATE


def test_edits_that_cannot_be_kept_are_named_and_stay_in_a_copy(capsys):
    replace_text(DVC_YAML, "--until ce", "--until ce --cores 2")
    replace_text(DVC_YAML, "--until rl", "--until rl --cores 2")
    replace_text(DVC_YAML, "  export:\n", "  # Ask Ada about this\n  export:\n")
    Path("dvc.yaml.old").write_text("an earlier copy")
    edited = DVC_YAML.read_text()
    assert (
        "Your file is kept as dvc.yaml.old.old. These edits are only there:\n"
        "  stages.rl.cmd\n  stages.ce\n  # Ask Ada about this\n"
    ) in upgrade(capsys)
    assert DVC_YAML.read_text() == generated_files()[DVC_YAML]
    assert Path("dvc.yaml.old.old").read_text() == edited
    assert Path("dvc.yaml.old").read_text() == "an earlier copy"


def test_edits_to_present_files_are_left_alone_and_a_missing_file_is_added(capsys):
    upgrade(capsys)
    replace_text(PROFILE, "quiet: [host]", "quiet: [rules, host]")  # as 0.1.0 had it
    replace_text(DVC_YAML, "cmd: snakemake\n", "cmd: snakemake\n    params: [report]\n")
    before = contents()
    Path("workflow/plots/cells.json").unlink()
    assert upgrade(capsys) == "Added workflow/plots/cells.json.\n"
    assert contents() == before


@pytest.mark.parametrize("name", ["dvc.yaml", "dvc.lock", str(PROFILE)])
def test_nothing_is_written_if_a_file_is_faulty(capsys, name):
    with Path(name).open("a") as file:
        file.write("unclosed: [\n")
    before = contents()
    assert f"Error: {name}, line" in upgrade(capsys, status=1)
    assert contents() == before


def test_it_stops_during_a_run_and_outside_a_study(capsys):
    with locks.acquire(WORKFLOW_LOCK, wait=False):
        assert "A run is working in this folder" in upgrade(capsys, status=1)
    Path("params.yaml").unlink()
    assert "Go to a study's folder" in upgrade(capsys, status=1)
    assert DVC_YAML.read_text() in former_texts(DVC_YAML)


@pytest.mark.parametrize(("release", "status"), [("5c69070", 1), ("fe4f275", 0)])
def test_only_a_dvc_yaml_that_lacks_stages_stops_dvc_and_names_the_command(capsys, status):
    assert main(["plan", "--write"]) == status
    assert ("Run `capswitch upgrade`" in capsys.readouterr().err) == bool(status)


@pytest.mark.parametrize("release", ["fe4f275"])
def test_a_stage_that_dvc_yaml_lacks_stops_dvc_once_the_study_needs_it(capsys):
    Study(Path.cwd().parent).set({"base": "model", "features.per_model.vinvl.path": "feature.tsv"})
    assert main(["plan", "--write"]) == 1
    assert "Run `capswitch upgrade`" in capsys.readouterr().err


def test_a_generated_file_changes_only_with_a_copy_of_its_former_text():
    """If this fails, copy the released file to workflow/former/RELEASE/PATH.txt, and renew this."""
    digest = hashlib.sha256("".join(generated_files().values()).encode()).hexdigest()
    assert digest[:12] == "f73c6e7c61aa"
