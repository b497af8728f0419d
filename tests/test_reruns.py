"""Exactly the needed work: the table in docs/reruns.md, held against the plan and the tools."""

import json
import re
import shutil

import pytest
from PIL import Image

from capswitch.core.errors import CapswitchError
from capswitch.pipeline.launcher import read_plan

from helpers import CHECKOUT, same_weights
from studies import STAGES, Study, differing

SNAKEMAKE, DVC = ("snakemake",), ("dvc", "repro")
RL = "rl/att2in-seed0"


def setting(key, value):
    return lambda study: study.set({key: value})


def reword_every_file(study):
    for path in (study.site / "capswitch").rglob("*.py"):
        text = path.read_text().replace("Run again.", "Please run again.")
        path.write_text(re.sub(r"\bcannot_end\b", "may_not_end", text) + "\n_renamed = 1\n")


def change_the_reward(study):
    study.edit_source("training/rewards/cider.py", "return self.c", "return 2 * self.c")
    study.raise_version("rl")


def repaint(study):
    Image.new("RGB", (96, 96), "white").save(study.data / "images" / "train-00000.png")


def move_everything(study):
    study.data.rename(study.root / "elsewhere")
    study.set({"data.path": "../elsewhere"})
    return Study(study.root.rename(study.root.with_name("moved")))


def drop_a_model(study):
    study.set({"models": ["att2in", "updown"]})
    study.run("snakemake")
    assert {row["model"] for row in study.summary()} == {"att2in", "updown"}
    study.set({"models": ["att2in"]})


def delete_features(study):
    (study.results / "features" / "features.h5").unlink()


# Each row of the table, with a change of that kind and the tool that is to notice it.
CHANGES = {
    "`device`, `threads`, `processes`, `save_every_seconds`, `tracking`": (
        setting("threads", 2),
        SNAKEMAKE,
    ),
    "Moving the study or the data folder": (move_everything, DVC),
    "File times": (Study.touch_everything, SNAKEMAKE),
    "The sizes of an unused architecture": (setting("architectures.aoa.heads", 2), SNAKEMAKE),
    "A model or seed taken out": (drop_a_model, SNAKEMAKE),
    "An upgrade of capswitch, or an edit to its code": (reword_every_file, DVC),
    "An upgrade that raises the version of RL": (change_the_reward, SNAKEMAKE),
    "`select`": (setting("select.min_cider_share", 1000.0), SNAKEMAKE),
    "`decode`": (setting("decode.beam_size", 3), SNAKEMAKE),
    "`retriever`": (setting("retriever.epochs", 1), SNAKEMAKE),
    "`finetune`": (setting("finetune.lr", [0.01, 0.1]), SNAKEMAKE),
    "`rl`": (setting("rl.lr", 0.003), SNAKEMAKE),
    "`ce`, `architectures`, `seed`": (setting("ce.lr", 0.01), SNAKEMAKE),
    "`features`": (setting("features.image_size", 16), SNAKEMAKE),
    "A caption": (lambda study: study.edit_caption(0, "a red dog at night"), SNAKEMAKE),
    "An image": (repaint, SNAKEMAKE),
    "A deleted output, such as the features": (delete_features, SNAKEMAKE),
}
# The plan cannot show these. All other rows go through their tool only with --full.
ALWAYS_THROUGH_THE_TOOL = [
    "Moving the study or the data folder",
    "File times",
    "A model or seed taken out",
    "A deleted output, such as the features",
]
CHANGES_OF_CODE = [
    "An upgrade of capswitch, or an edit to its code",
    "An upgrade that raises the version of RL",
]
ALSO_THROUGH_DVC = ["`decode`", "An upgrade that raises the version of RL", "A caption"]
CHANGES_OF_RL = ["`rl`", "An upgrade that raises the version of RL"]


def documented():
    """Return the stages that run for each change in the table. `a` to `b` is a range of stages."""
    text = (CHECKOUT / "docs" / "reruns.md").read_text()
    table = text.partition("| Change | Runs again |\n|---|---|\n")[2].partition("\n\n")[0]
    rows = {}
    for change, listed in re.findall(r"^\| (.+) \| (.+) \|$", table, re.MULTILINE):
        rows[change] = set()
        for first, last in re.findall(r"`(\w+)`(?: to `(\w+)`)?", listed):
            rows[change].update(STAGES[STAGES.index(first) : STAGES.index(last or first) + 1])
    return rows


def stages_of(job_ids):
    return {job_id.partition("/")[0] for job_id in job_ids}


def fingerprints(study):
    return {path.stem: path.read_bytes() for path in (study.results / "plan").iterdir()}


def test_every_row_of_the_table_is_tested():
    assert list(documented()) == list(CHANGES)


@pytest.mark.parametrize("row", [row for row in CHANGES if row not in ALWAYS_THROUGH_THE_TOOL])
def test_a_change_plans_what_the_table_says_and_dvc_sees_it(inside, row):
    change, _ = CHANGES[row]
    read_plan().write_fingerprints()
    before = fingerprints(inside)
    change(inside)
    if row in CHANGES_OF_CODE:  # of the study's own copy of capswitch
        output = inside.run("capswitch", "plan", "--write")
        due = re.search(r"^To do: (.*)\.$", output, re.MULTILINE)[1].split(", ")
    else:
        plan = read_plan()
        plan.write_fingerprints()
        due = plan.due
    expected = documented()[row]
    if row == "A caption":
        expected.add("features")  # which only follows, as the next test shows
    assert stages_of(due) == expected
    assert set(differing(before, fingerprints(inside))) == expected


def test_a_changed_caption_keeps_the_features(study):
    study.edit_caption(0, "a red dog at night")
    with study.watching() as worked:
        study.run("snakemake", "--until", "features")
    assert worked == {"data", "corpus"}


def through_its_tool(row):
    marks = [] if row in ALWAYS_THROUGH_THE_TOOL else [pytest.mark.full]
    return pytest.param(row, CHANGES[row][1], id=row, marks=marks)


@pytest.mark.parametrize(
    ("row", "tool"),
    [
        *map(through_its_tool, CHANGES),
        *(pytest.param(row, DVC, marks=pytest.mark.full) for row in ALSO_THROUGH_DVC),
    ],
)
def test_a_change_reruns_what_the_table_says(study, row, tool):
    change, _ = CHANGES[row]
    rl_weights = study.weights(RL)
    study = change(study) or study
    with study.watching() as worked:
        output = study.run(*tool)
    assert worked <= documented()[row]
    # A job whose inputs came out the same may keep its outputs, but not the first of them.
    kept = set(re.findall(r"^(\w+)\S*: its parameters and inputs", output, re.MULTILINE))
    assert documented()[row] <= worked | kept
    assert set(sorted(documented()[row], key=STAGES.index)[:1]) <= worked
    if row in CHANGES_OF_RL:
        assert study.rl_changed_the_weights()
        assert not same_weights(study.weights(RL), rl_weights)
        assert "finetune" in worked
    assert "All results are current" in study.run("capswitch", "plan")
    for table in ("summary.csv", "summary/trade_off.csv", "summary/ce_loss.csv"):
        assert "updown" not in (study.results / table).read_text()


def order_batches_by(study, seed):
    study.edit_source("stages/shared/train.py", "loop, seed, stream", f"loop, {seed}, stream")


def test_rl_follows_the_weights_of_ce_and_not_its_parameters(study):
    old_ce = shutil.copytree(study.results / "ce", study.root / "old_ce")
    old_weights = study.weights("ce/att2in-seed0")
    order_batches_by(study, "seed + 1")
    with study.watching() as worked:
        study.run("snakemake", "--forcerun", "ce", "--until", "rl")
    assert not same_weights(study.weights("ce/att2in-seed0"), old_weights)
    assert worked == {"ce", "rl"}
    assert not (study.results / "summary.csv").exists()

    # The first model comes back alone, under the same fingerprint and with its old file times.
    shutil.rmtree(study.results / "ce")
    shutil.copytree(old_ce, study.results / "ce")
    output = study.run("snakemake", "--dry-run")
    assert f"results/{RL} will be replaced. Changed: results/ce/att2in-seed0." in output
    assert re.search(r"^rl +1$", output, re.MULTILINE)


@pytest.mark.full
def test_no_result_outlives_a_model_that_does_not_repeat(study):
    """As on a GPU: the same parameters and code give other weights each time."""
    study.set({"ce.lr": 0.02})  # so that CE beats its starting weights under any order of batches
    order_batches_by(study, "__import__('time').time_ns()")
    study.run("snakemake", "--forcerun", "ce")
    first, old_ce = study.outputs(), study.root / "old_ce"
    shutil.copytree(study.results / "ce", old_ce)

    study.run("snakemake", "--forcerun", "ce", "--until", "ce")
    assert not (study.results / "summary.csv").exists()
    with study.watching() as worked:
        study.run("snakemake")
    assert worked >= {"rl", "finetune", "decode_val", "decode_test", "summary"}
    assert "ce/att2in-seed0/weights.safetensors" in differing(first, study.outputs())

    # The first model comes back alone, under the same fingerprint and with its old file times.
    shutil.rmtree(study.results / "ce")
    shutil.copytree(old_ce, study.results / "ce")
    with study.watching() as worked:
        study.run("snakemake")
    assert worked >= {"rl", "finetune", "decode_val", "decode_test", "summary"}


def test_a_pin_keeps_a_model_across_an_upgrade_and_marks_its_results(study):
    before = study.outputs()
    study.raise_version("att2in")
    study.raise_version("features")
    warning = study.run("snakemake", "--dry-run")
    assert re.search(
        r"rl/att2in-seed0 will be replaced.*version of architecture att2in.*pin", warning
    )

    study.set({"pin": ["att2in"]})
    with study.watching() as worked:
        output = study.run("snakemake", "--forcerun", "ce")
    assert worked == {"finetune", "decode_val", "decode_test", "export", "summary"}
    assert "att2in (pinned)" in output
    assert {row["pinned"] for row in study.summary()} == {"True"}
    assert study.rl_changed_the_weights()
    assert all("summary" in name for name in differing(before, study.outputs()))


def test_a_pinned_model_never_passes_for_other_parameters_or_data(inside):
    inside.set({"pin": ["att2in"], "rl.lr": 0.5})
    with pytest.raises(CapswitchError, match=r"rl\.lr from 0\.001 to 0\.5.*remove the pin"):
        read_plan()
    inside.set({"pin": ["att2in/ce"]})
    plan = read_plan()
    assert "ce/att2in-seed0" in plan.pinned
    assert list(plan.notices())[-1:] == [
        "results/rl/att2in-seed0 will be replaced. Changed: rl.lr from 0.001 to 0.5."
    ]
    inside.edit_caption(0, "another caption")
    with pytest.raises(CapswitchError, match=r"data\.content"):
        read_plan()


def test_a_pinned_model_is_never_scored_on_other_features(study):
    study.edit_source("data/features/backbone.py", "cell * colours", "2 * cell * colours")
    study.raise_version("features")
    study.run("snakemake", "--until", "features")
    study.set({"pin": ["att2in"]})
    assert "was made from an earlier results/features" in study.run("snakemake", fails=True)


@pytest.mark.parametrize("has_lock", [pytest.param(True, marks=pytest.mark.full), False])
def test_dvc_exp_run_does_not_train_again_what_snakemake_trained(study, has_lock):
    if not has_lock:
        (study.folder / "dvc.lock").unlink()
        study.commit()
    study.set({"rl.lr": 0.003})
    study.run("snakemake")
    rl_weights = study.weights(RL)
    assert study.rl_changed_the_weights()
    with study.watching() as worked:
        study.run("dvc", "exp", "run", "-S", "decode.beam_size=3")
    assert same_weights(study.weights(RL), rl_weights)
    assert not worked & {"features", "ce", "rl"}
    assert study.record("rl/att2in-seed0")["job"]["params"]["rl"]["lr"] == 0.003


@pytest.mark.parametrize("really_runs", [False, pytest.param(True, marks=pytest.mark.full)])
@pytest.mark.parametrize(
    ("key", "value", "first", "others"),
    [
        ("listener.epochs", 1, "listener", {"dial", "distil", "decode_test", "export"}),
        ("select.reranked_cider_loss", 1.0, "decode_test", {"distil", "export"}),
        ("report.sampled_images", 5, "diagnosis", set()),
    ],
)
def test_an_optional_stage_reruns_only_what_follows_it(
    complete, tmp_path, monkeypatch, key, value, first, others, really_runs
):
    study = complete.copy(tmp_path / "copy")
    study.set({key: value})
    if really_runs:
        with study.watching() as stages:
            study.run("snakemake")
    else:
        monkeypatch.chdir(study.folder)
        stages = stages_of(read_plan().due)
    assert {first, "report"} <= stages
    assert stages <= {first, "score_test", "summary", "diagnosis", "report", *others}


def test_a_pin_from_before_a_key_existed_holds_only_its_default(inside):
    for path in inside.results.rglob("record.json"):
        record = json.loads(path.read_text())
        record["job"]["lineage"].pop("vocabulary.tokenizer", None)
        path.write_text(json.dumps(record))
    inside.set({"pin": ["att2in"]})
    assert "corpus" in read_plan().pinned
    inside.set({"vocabulary.tokenizer": "characters"})
    with pytest.raises(CapswitchError, match="tokenizer from words to characters"):
        read_plan()


def test_an_edit_to_capswitch_is_mentioned_once(study):
    study.edit_source("core/files.py", "Check the path.", "Check its path.")
    assert study.run("snakemake").count("code differs from what made these results") == 1
    assert "code differs" not in study.run("snakemake")
