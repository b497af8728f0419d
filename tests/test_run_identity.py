"""Which results share a run in MLflow, and how the others are named."""

import subprocess
from types import SimpleNamespace

import pytest

from capswitch import CapswitchError
from capswitch.provenance.uncommitted import uncommitted_changes
from capswitch.tracking import blocks
from capswitch.tracking.best_view import directions
from capswitch.tracking.identity import Result, is_same_result
from capswitch.tracking.labels import new_label, run_name

from studies import GIT_IDENTITY

CELL = {"method": "smoothed", "smoothing": "0.1", "rl.lr": "0.003", "evaluate.letters": "5"}
SCORES = {"val/cider": 80.0, "val/r_at_1": 20.0}
BASELINE = {"rl.lr": "0.003", "finetune.lr": "[0.01]", "chosen.sft": "lr=0.01"}


@pytest.mark.parametrize(
    ("params", "scores", "is_same"),
    [
        ({"finetune.smoothing": "[0.1, 0.2]"}, {}, True),  # a plug-in's wider grid
        ({"evaluate.synonyms": "abc"}, {"val/chair_i": 3.0}, True),  # another metric
        ({"data.known_faulty": "[]"}, {}, True),  # a key that a release added, at its default
        ({"rl.validate_every": "7"}, {}, False),  # a key that was null
        ({"evaluate.letters": "6"}, {}, False),
        ({"smoothing": "0.2"}, {}, False),
        ({}, {"val/cider": 80.0001}, False),
    ],
)
def test_a_run_is_one_set_of_parameters_and_scores(params, scores, is_same):
    first, second = Result(CELL, SCORES), Result(CELL | params, SCORES | scores)
    assert is_same_result(first, second) == is_same_result(second, first) == is_same


def test_a_label_says_what_differs_and_is_never_given_twice():
    idea = {"comparisons.idea.weight": "[0.5]", "chosen.idea": "weight=0.5"}
    heavier = {"comparisons.idea.weight": "[2.0]", "chosen.idea": "weight=2.0"}
    taken = {}
    for changed, of_experiment, expected in [
        ({}, [], ""),
        ({"finetune.lr": "[0.01, 0.1]"}, [], "finetune.lr=[0.01,0.1]"),
        ({"rl.lr": "0.1"}, [], "rl.lr=0.1"),
        ({"rl.lr": "0.1", "finetune.lr": "[1.0]"}, ["rl.lr=0.1"], "rl.lr=0.1 finetune.lr=1.0"),
        (idea, [], "+idea"),
        (heavier, [], "+idea idea.weight=2.0"),
        (heavier, ["comparisons.idea.weight=2"], "idea.weight=2"),
        ({}, [], "#2"),
        ({}, [], "#3"),
    ]:
        label = new_label(BASELINE | changed, of_experiment, taken)
        assert label == expected
        taken[label] = BASELINE | changed


def test_a_label_names_a_dropped_method_only_if_it_must_and_never_its_switches():
    old, new = (
        {f"chosen.{method}": "none", f"chosen.{method}-sft": "lr=0.01"} for method in ("old", "new")
    )
    taken = {"": BASELINE | old}
    assert new_label(BASELINE | new, [], taken) == "+new"
    assert new_label(BASELINE, [], taken) == "-old"


def test_a_name_that_dvc_made_up_gives_way_and_a_users_stays():
    assert run_name("att2in seed 0", "rl.lr=0.1", "pupal-roma") == "rl.lr=0.1: att2in seed 0"
    assert run_name("att2in seed 0", "rl.lr=0.1", "faster") == "faster: att2in seed 0"


def test_a_link_shows_no_password():
    link = directions("https://me:secret@localhost:8443/mlflow/", "7")
    assert link.startswith("https://localhost:8443/mlflow/#/experiments/7/runs?")


def test_uncommitted_keys_files_and_plugins_are_listed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in GIT_IDENTITY.items():
        monkeypatch.setenv(name, value)
    for name in ("kept.py", "edited.py", "dvc.lock"):
        (tmp_path / name).write_text("")
    (tmp_path / "params.yaml").write_text("seed: 0\nrl: {lr: 1e-3, epochs: 2}")
    subprocess.run("git init -q && git add . && git commit -qm Start", shell=True, check=True)
    (tmp_path / "params.yaml").write_text("seed: 0  # a remark\nrl: {lr: 0.001, epochs: 2}")
    for name in ("dvc.lock", "notes.txt", "new.py"):
        (tmp_path / name).write_text("new")
    assert uncommitted_changes({}, ["kept.py"]) == []

    (tmp_path / "params.yaml").write_text("seed: [0, 1]\nrl: {lr: 0.001}")
    (tmp_path / "edited.py").write_text("new")
    changes = uncommitted_changes({"ce": {"lr": 0.5}}, ["edited.py", "new.py"])
    assert changes == ["seed=[0,1]", "ce.lr=0.5", "rl.epochs=default", "edited.py", "new.py"]


def test_a_changed_end_of_a_file_costs_one_block_and_damage_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "_BLOCK_BYTES", 4)
    experiment = SimpleNamespace(artifact_location=str(tmp_path / "artifacts"))
    client = SimpleNamespace(get_experiment=lambda _: experiment, tracking_uri=None)
    store = blocks.Blocks(client, "1")
    listings = {}
    for content in (b"body-of-it--head", b"body-of-it--HEAD"):
        (tmp_path / "weights").write_bytes(content)
        listings[content] = store.store(tmp_path, ["weights"])
    stored = list((tmp_path / "artifacts" / "blocks").iterdir())
    assert len(stored) == 5
    for content, listing in listings.items():
        store.restore(listing, tmp_path / "restored")
        assert (tmp_path / "restored" / "weights").read_bytes() == content
    for path in stored:
        path.write_bytes(b"cut")
    with pytest.raises(CapswitchError, match="weights is missing or damaged"):
        store.restore(listing, tmp_path / "restored")
    store.restore(store.store(tmp_path, ["weights"]), tmp_path / "mended")
    assert (tmp_path / "mended" / "weights").read_bytes() == content
