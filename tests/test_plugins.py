"""The manual's plug-ins, in a study outside the checkout, with capswitch from its wheel."""

import json
import re
import shutil

import pandas as pd
import pytest
import torch
from hatchling.builders.wheel import WheelBuilder

from capswitch.config.loading import flatten, parse_yaml, validate
from capswitch.core import plugins
from capswitch.core.errors import CapswitchError
from capswitch.core.registry import CLASSIFIER_LOSSES
from capswitch.switch.finetune import Grid
from capswitch.switch.losses import grid_cells

from helpers import CHECKOUT, batches_of, command, command_json, tiny_model
from studies import client_of, runs_of

MANUAL = (CHECKOUT / "docs" / "plugins.md").read_text()
CODE, SETTINGS = (re.findall(rf"```{n}\n(.*?)```", MANUAL, re.DOTALL) for n in ("python", "yaml"))


@pytest.fixture(autouse=True)
def forget_plugins():
    yield
    for registry in plugins._REGISTRIES:
        registry.plugged.clear()


@pytest.fixture
def from_wheel(study, tmp_path):
    (wheel,) = WheelBuilder(str(CHECKOUT)).build(directory=str(tmp_path), versions=["standard"])
    shutil.rmtree(study.site / "capswitch")
    shutil.unpack_archive(wheel, study.site, "zip")
    return study


def follow_the_manual(study, file, examples):
    (study.folder / file).write_text("\n\n".join(CODE[n] for n in examples))
    for number in examples:
        study.set(flatten(parse_yaml(SETTINGS[number], "the manual")))


def test_the_wheel_alone_makes_a_study(from_wheel):
    study = from_wheel
    study.run("capswitch", "init", "new", "--preset", "coco")
    study.folder /= "new"
    study.environment["HF_HUB_OFFLINE"] = "1"
    planned = study.run("snakemake", "--dry-run")
    assert re.search(r"^rl +3$", planned, re.MULTILINE)
    assert "not comparable with the paper's" in planned
    assert "The metric spice will stay empty" in planned


def test_a_metric_a_loss_and_an_objective_reach_the_summary_mlflow_and_the_report(from_wheel):
    study = from_wheel
    follow_the_manual(study, "my_ideas.py", [0, 1, 2])
    study.set({"report.enabled": True, "tracking.enabled": True})
    with study.watching() as worked:
        printed = study.run("snakemake")
    assert not worked & {"features", "ce", "rl"}
    assert "Long words" in printed

    summary = pd.read_csv(study.results / "summary.csv")
    test = summary[summary["split"] == "test"].set_index("method")
    captions = json.loads((study.results / "decode_test/att2in-seed0/ce.json").read_text())
    words = [word for each in captions for word in each["caption"].split()]
    assert test.loc["ce", "long_words"] == sum(len(word) > 5 for word in words) / len(captions) > 0
    for method, cells in {
        "smoothed": ("smoothing", 0.05, 0.2),
        "brevity": ("cost", 0.01, 0.1),
    }.items():
        tried = summary.query(f"method == '{method}' and split == 'val'")["settings"]
        assert list(map(json.loads, tried)) == [{cells[0]: value} for value in cells[1:]]
    logged = {
        run.data.params["method"]: run.data.metrics["test/long_words"]
        for run in runs_of(client_of(study))[1]
        if run.data.tags["selected"] == "true"
    }
    assert logged == pytest.approx(test["long_words"].to_dict(), abs=1e-4)
    table = (study.results / "report" / "tables" / "main.md").read_text()
    assert re.search(r"Long words.*smoothed sFT.*Brevity[^\n]*\d\.\d{3} to", table, re.DOTALL)
    assert "Long words" in (study.results / "report" / "report.html").read_text()


def test_an_edit_reruns_only_the_jobs_that_use_the_file_and_a_fault_names_its_line(study):
    follow_the_manual(study, "my_ideas.py", [0])
    study.run("snakemake")
    path = study.folder / "my_ideas.py"
    path.write_text(CODE[0].replace("sum(", "2 * sum("))
    before = pd.read_csv(study.results / "summary.csv")["long_words"]
    with study.watching() as worked:
        study.run("dvc", "repro")
    assert worked == {"score_val", "decode_test", "score_test", "summary"}
    assert list(pd.read_csv(study.results / "summary.csv")["long_words"]) == list(2 * before)
    path.write_text(CODE[0].replace("> letters", "> letter"))
    assert "my_ideas.py, line 6: NameError" in study.run("snakemake", fails=True)


def test_an_architecture_and_a_decoder_train_and_caption(study, capsys):
    (study.folder / "my_ideas.py").write_text("")
    follow_the_manual(study, "my_model.py", [3, 4])
    study.run("snakemake")
    assert {(row["model"], row["decoder"]) for row in study.summary()} == {
        ("show_tell", "reluctant")
    }
    given = study.results / "export" / "show_tell-seed0", study.data / "images" / "test-00000.png"
    assert "--plugin" in command(capsys, "caption", *given, fails=True).err
    options = "--detail", 0, "--plugin", study.folder / "my_model.py"
    expected = json.loads((study.results / "decode_test/show_tell-seed0/rl.json").read_text())
    assert command_json(capsys, "caption", *given, *options) == expected[:1]


def load(tmp_path, code, **values):
    (tmp_path / "idea.py").write_text(f"from capswitch.extend import *\n{code}")
    return validate({"plugins": [str(tmp_path / "idea.py")], **values}, "params.yaml")


def test_a_plugged_cross_entropy_is_sft(split, tmp_path):
    load(tmp_path, CODE[1])
    cells = grid_cells(["smoothed", "sft"], {"lr": [0.01], "smoothing": [0.0, 0.5]})
    plain, smoothed, sft = Grid(tiny_model(split), cells).train(batches_of(split)).values()
    torch.testing.assert_close(plain, sft, atol=1e-5, rtol=0)
    assert not torch.allclose(smoothed.weight, sft.weight, atol=1e-3)


def test_score_takes_a_plugins_metric(tmp_path, capsys):
    (tmp_path / "said.csv").write_text("1.jpg,An enormous elephant!\n2.jpg,a cat")
    given = [tmp_path / "said.csv", "--references", tmp_path / "said.csv", "--plugin"]
    given += [tmp_path / "idea.py", "--metrics", "long_words"]
    (tmp_path / "idea.py").write_text(CODE[0])
    assert command_json(capsys, "score", *given)["long_words"] == 1
    (tmp_path / "idea.py").write_text(CODE[0].replace("in captions]", "in captions[1:]]"))
    assert (
        "idea.py, line 4: long_words gave [0]" in command(capsys, "score", *given, fails=True).err
    )


LOSS = "@classifier_loss('mine')\ndef mine(a, b, c, *, {}): ..."


@pytest.mark.parametrize(
    ("code", "values", "message"),
    [
        ("def (", {}, "idea.py, line 2: invalid syntax"),
        ("\nimport nowhere", {}, "idea.py, line 3: ModuleNotFoundError"),
        ("@metric\ndef mine(a, b): ...", {}, "idea.py, line 2: Name it in lower case"),
        ("@metric('length')\ndef mine(a, b): ...", {}, "line 2: the name 'length' is taken"),
        ("@classifier_loss('wft_bp')\ndef mine(a, b, c): ...", {}, "'wft_bp' is taken"),
        ("@architecture('mine')\nclass Mine: ...", {}, "a subclass of capswitch.extend.Body"),
        ("@architecture('mine')\nclass Mine(Body): ...", {}, "the methods encode, start, step"),
        (LOSS.format("k"), {}, "line 2: Give 'k' a number"),
        (LOSS.format("epochs=2"), {}, "line 2: 'epochs' is taken"),
        (LOSS.format("k: Share = 0.5"), {"finetune": {"k": 2}}, "finetune.k: it is 2"),
        (LOSS.format("k=0.5"), {"finetune": {"kk": 2}}, "Did you mean 'k'?"),
        (LOSS.format("gamma=2.0"), {"finetune": {"methods": ["focal", "mine"]}}, "another default"),
    ],
)
def test_a_fault_in_a_declaration_is_named_before_any_job(tmp_path, code, values, message):
    with pytest.raises(CapswitchError, match=re.escape(message)):
        load(tmp_path, code, **values)


def test_a_shared_key_has_the_default_of_the_chosen_loss(tmp_path):
    for method, gamma in (("mine", 2.0), ("focal", 1.0)):
        params = load(tmp_path, LOSS.format("gamma=2.0"), finetune={"methods": method})
        assert params.finetune.gamma == [gamma]


def test_a_module_beside_a_plugin_counts_too(tmp_path):
    versions = set()
    for value in (1, 2):
        (tmp_path / "beside_an_idea.py").write_text(f"VALUE = {value}")
        load(tmp_path, "import beside_an_idea\n" + LOSS.format("k=1"))
        versions.add(CLASSIFIER_LOSSES["mine"].version)
    assert len(versions) == 2
