"""The manual's plug-ins, in a study outside the checkout, with capswitch from its wheel."""

import json
import os
import py_compile
import re
import shutil
import sys

import pandas as pd
import pytest
import torch
from hatchling.builders.wheel import WheelBuilder
from PIL import Image

from capswitch.config.loading import flatten, parse_yaml, validate
from capswitch.config.remarks import remarks, remarks_on_export
from capswitch.core import plugins
from capswitch.core.digests import digest_of, file_digest
from capswitch.core.errors import CapswitchError
from capswitch.core.registry import CLASSIFIER_LOSSES, OBJECTIVES, REGISTRIES
from capswitch.extend import Reward, SelfCritical, Setup, WeightedSum
from capswitch.metrics.user_retriever import UserRetriever
from capswitch.provenance.records import Record
from capswitch.provenance.staleness import changes
from capswitch.provenance.worker import user_message
from capswitch.stages.shared.comparisons import ComparisonPlan
from capswitch.stages.shared.task import Job
from capswitch.switch.finetune import Grid
from capswitch.switch.losses import grid_cells

from helpers import (
    CHECKOUT,
    batches_of,
    command,
    command_json,
    same_weights,
    tiny_model,
    tiny_setup,
    trained_weights,
)
from studies import client_of, runs_of

MANUAL = (CHECKOUT / "docs" / "plugins.md").read_text()
# Each example's code and settings, by the name that it declares.
CODE = {
    re.search(r'@\w+\("(\w+)"', code)[1]: code
    for code in re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)
}
SETTINGS = dict(zip(CODE, re.findall(r"```yaml\n(.*?)```", MANUAL, re.DOTALL), strict=True))


@pytest.fixture(autouse=True)
def forget_plugins(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for registry in REGISTRIES:
        registry.plugged.clear()


@pytest.fixture
def from_wheel(study, tmp_path):
    (wheel,) = WheelBuilder(str(CHECKOUT)).build(directory=str(tmp_path), versions=["standard"])
    shutil.rmtree(study.site / "capswitch")
    shutil.unpack_archive(wheel, study.site, "zip")
    return study


def follow_the_manual(study, name):
    """Copy one example, with its settings, as the study's only plug-in."""
    (study.folder / "my_ideas.py").write_text(CODE[name])
    settings = flatten(parse_yaml(SETTINGS[name], "the manual"))
    study.set(settings | {"plugins": ["my_ideas.py"]})


def summary_of(study):
    return pd.read_csv(study.results / "summary.csv")


def tried_settings(study, method):
    rows = summary_of(study).query(f"method == '{method}' and split == 'val'")
    return list(map(json.loads, rows["settings"]))


def logged_test_scores(study, score):
    return {
        run.data.params["method"]: run.data.metrics[f"test/{score}"]
        for run in runs_of(client_of(study))[1]
        if run.data.tags["selected"] == "true"
    }


def test_the_wheel_alone_makes_a_study(from_wheel):
    study = from_wheel
    study.run("capswitch", "init", "new", "--preset", "coco")
    study.folder /= "new"
    study.environment["HF_HUB_OFFLINE"] = "1"
    # The fork server has imported huggingface_hub, which reads that variable only then.
    planned = study.run("snakemake", "--dry-run", cold=True)
    assert re.search(r"^rl +3$", planned, re.MULTILINE)
    assert "not comparable with the paper's" in planned
    assert "The metric spice will stay empty" in planned


def test_the_metric_alone_reaches_the_summary_mlflow_and_the_report(from_wheel):
    study = from_wheel
    follow_the_manual(study, "long_words")
    study.set({"report.enabled": True, "tracking.enabled": True})
    with study.watching() as worked:
        printed = study.run("snakemake")
    assert not worked & {"features", "ce", "rl"}
    assert "Long words" in printed

    test = summary_of(study).query("split == 'test'").set_index("method")["long_words"]
    captions = json.loads((study.results / "decode_test/att2in-seed0/ce.json").read_text())
    words = [word for entry in captions for word in entry["caption"].split()]
    assert test["ce"] == sum(len(word) > 5 for word in words) / len(captions) > 0
    assert logged_test_scores(study, "long_words") == pytest.approx(test.to_dict(), abs=1e-4)
    table = (study.results / "report" / "tables" / "main.md").read_text()
    assert re.search(r"Long words.*\d\.\d{3} to", table, re.DOTALL)
    assert "Long words" in (study.results / "report" / "report.html").read_text()

    (study.folder / "my_ideas.py").write_text(CODE["long_words"].replace("> letters", "> letter"))
    assert "my_ideas.py, line 6: NameError" in study.run("snakemake", fails=True)


def test_a_metric_on_the_pictures_scores_a_study_as_score_does(study, capsys):
    follow_the_manual(study, "true_colours")
    study.set({"evaluate.tolerance": 120})
    with study.watching() as worked:
        study.run("snakemake")
    assert not worked & {"features", "ce", "rl"}
    assert "results/corpus/images.json" in study.record("score_val/att2in-seed0")["read"]
    plugin = study.folder / "my_ideas.py"
    plugin.write_text(plugin.read_text().replace("= 40", "= 120"))
    given = [study.results / "decode_test/att2in-seed0/ce.json", "--references", study.data]
    given += ["--images", study.data, "--plugin", plugin, "--metrics", "true_colours"]
    test = summary_of(study).query("split == 'test'").set_index("method")["true_colours"]
    assert test["ce"] == command_json(capsys, "score", *given)["true_colours"] > 0


def test_the_loss_alone_is_tried_and_exported(study):
    follow_the_manual(study, "smoothed")
    study.run("snakemake")
    assert tried_settings(study, "smoothed") == [{"smoothing": 0.05}, {"smoothing": 0.2}]
    manifest = json.loads((study.results / "export/att2in-seed0/switch.json").read_text())
    assert "smoothed" in manifest["methods"]


OTHERS = """
from capswitch.extend import metric
sampler("one_min_p", single=True)(min_p)

@metric("distinct", label="Distinct", lower_is_better=True)
def distinct(captions):
    return len(set(captions))
"""


@pytest.mark.full
def test_a_tuning_samplers_and_a_score_of_all_captions_reach_the_report(study, capsys):
    follow_the_manual(study, "min_p")
    follow_the_manual(study, "less_bias")
    (study.folder / "my_ideas.py").write_text(CODE["less_bias"] + CODE["min_p"] + OTHERS)
    study.set({"comparisons.methods": ["min_p", "one_min_p"], "evaluate.metrics": ["distinct"]})
    study.set({"report.enabled": True, "tracking.enabled": True})
    study.set({"report.table.columns": ["distinct"]})
    study.run("snakemake")
    assert tried_settings(study, "less_bias") == [{"keep": 0.0}, {"keep": 0.5}]
    assert tried_settings(study, "rl+min_p") == [{"share": 0.05}, {"share": 0.2}]
    test = summary_of(study).query("split == 'test'").set_index("method")
    assert test.loc["ce+min_p", "self_cider"] > 0
    assert test.loc["one_min_p", "distinct"] == test.loc["one_min_p", "unique_s"]
    table = (study.results / "report" / "tables" / "custom.md").read_text()
    assert set(re.findall(r"\*\*([\d.]+)\*\*", table)) == {f"{test['distinct'].min():.3f}"}

    given = study.results / "export/att2in-seed0", study.data / "images" / "test-00000.png"
    expected = (study.results / "summary/captions/att2in-seed0/less_bias.json").read_text()
    captions = command_json(capsys, "caption", *given, "--method", "less_bias")
    assert captions == json.loads(expected)[:1]


def test_the_objective_alone_is_compared_switched_exported_and_reported(study):
    follow_the_manual(study, "brevity")
    study.set({"report.enabled": True, "tracking.enabled": True})
    study.set({"comparisons.switch_on": ["brevity"]})
    with study.watching() as worked:
        study.run("snakemake")
    assert not worked & {"features", "ce", "rl"}
    assert tried_settings(study, "brevity") == [{"cost": 0.01}, {"cost": 0.1}]
    assert {"brevity", "brevity+sft"} <= logged_test_scores(study, "cider").keys()
    assert "Brevity" in (study.results / "export/att2in-seed0-brevity/README.md").read_text()
    assert "Brevity" in (study.results / "report" / "tables" / "main.md").read_text()
    children = (run.data for run in runs_of(client_of(study))[1])
    (run,) = (
        run for run in children if run.params.get("cost") == "0.1" and "rl/loss" in run.metrics
    )
    terms = run.metrics["rl/reward_cider"], run.metrics["rl/reward_length"]
    assert run.metrics["rl/reward"] == pytest.approx(terms[0] - 0.1 * terms[1], abs=1e-4)


@pytest.mark.parametrize(
    "line", ["dvc repro rl", pytest.param("snakemake", marks=pytest.mark.full)]
)
def test_an_objective_is_trained_again_when_its_listener_changes(study, line):
    follow_the_manual(study, "self_retrieval")
    job = "retrain/att2in-seed0-self_retrieval-weight0.3"
    rewards, trained = [], {"listener", "retrain"}
    for seed in (1, 2):
        study.set({"listener.seed": seed})
        with study.watching() as worked:
            study.run(*line.split())
        assert worked & {"features", "retriever", "ce", "rl", *trained} == trained
        rewards.append(study.curve(job)["points"][-1]["reward_retrieval"])
    assert rewards[0] != rewards[1]


@pytest.mark.parametrize(
    ("example", "model", "decoder"),
    [("show_tell", "show_tell", "beam"), ("reluctant", "att2in", "reluctant")],
)
def test_the_architecture_or_the_decoder_alone_captions(study, capsys, example, model, decoder):
    follow_the_manual(study, example)
    study.run("snakemake")
    assert {(row["model"], row["decoder"]) for row in study.summary()} == {(model, decoder)}
    given = study.results / "export" / f"{model}-seed0", study.data / "images" / "test-00000.png"
    assert "--plugin" in command(capsys, "caption", *given, fails=True).err
    options = "--detail", 0, "--plugin", study.folder / "my_ideas.py"
    expected = json.loads((study.results / f"decode_test/{model}-seed0/rl.json").read_text())
    assert command_json(capsys, "caption", *given, *options) == expected[:1]
    assert "plugins=['my_ideas.py']" in (given[0] / "README.md").read_text()


def load(tmp_path, code, **values):
    (tmp_path / "idea.py").write_text(f"from capswitch.extend import *\n{code}")
    return validate({"plugins": [str(tmp_path / "idea.py")], **values}, "params.yaml")


def test_a_plugged_cross_entropy_is_sft(split, tmp_path):
    load(tmp_path, CODE["smoothed"])
    cells = grid_cells(["smoothed", "sft"], {"lr": [0.01], "smoothing": [0.0, 0.5]})
    plain, smoothed, sft = Grid(tiny_model(split), cells).train(batches_of(split)).values()
    torch.testing.assert_close(plain, sft, atol=1e-5, rtol=0)
    assert not torch.allclose(smoothed.weight, sft.weight, atol=1e-3)


def test_a_plugged_tuning_trains_as_the_built_in_of_its_form(split, tmp_path):
    code = CODE["less_bias"].replace("(Tuning)", "(Trained)")
    load(tmp_path, code)
    cells = grid_cells(["less_bias", "sft"], {"lr": [0.01], "keep": [0.5]})
    assert list(cells) == ["less_bias-lr0.01-keep0.5", "sft-lr0.01"]
    torch.testing.assert_close(*Grid(tiny_model(split), cells).train(batches_of(split)).values())


def test_score_takes_a_plugins_metric(tmp_path, capsys):
    (tmp_path / "captions.csv").write_text("1.jpg,An enormous elephant!\n2.jpg,a cat")
    given = [tmp_path / "captions.csv", "--references", tmp_path / "captions.csv", "--plugin"]
    given += [tmp_path / "idea.py", "--metrics", "long_words"]
    (tmp_path / "idea.py").write_text(CODE["long_words"])
    assert command_json(capsys, "score", *given)["long_words"] == 1
    (tmp_path / "idea.py").write_text(CODE["long_words"].replace("return [", "return 7  # "))
    assert command_json(capsys, "score", *given)["long_words"] == 7
    (tmp_path / "idea.py").write_text(
        CODE["long_words"].replace("in captions]", "in captions[1:]]")
    )
    assert (
        "idea.py, line 4: long_words gave [0]" in command(capsys, "score", *given, fails=True).err
    )


def test_a_metric_takes_pictures_ids_and_a_device_by_name(tmp_path, capsys):
    for name, colour in (("7.png", "red"), ("9.png", "navy")):
        Image.new("RGB", (4, 4), colour).save(tmp_path / name)
    (tmp_path / "captions.csv").write_text("9.png,a red box\n7.png,a red box on lime")
    (tmp_path / "idea.py").write_text(
        CODE["true_colours"] + "@metric('paired')\n"
        "def paired(said, ids, device, truth, images):\n"
        "    assert device.type == 'cpu' and [[text] for text in said] == truth\n"
        "    return [path.stem == image for path, image in zip(images, ids)]"
    )
    given = [tmp_path / "captions.csv", "--references", tmp_path / "captions.csv", "--plugin"]
    given += [tmp_path / "idea.py", "--metrics", "true_colours,paired", "--device", "cpu"]
    scores = command_json(capsys, "score", *given, "--images", tmp_path)
    assert (scores["true_colours"], scores["paired"]) == (0.5, 1)
    assert (
        "true_colours is not computed: it needs the image" in command(capsys, "score", *given).err
    )


def test_self_retrieval_is_scst_at_weight_0_only(split, tmp_path):
    load(tmp_path, CODE["self_retrieval"])
    setup, kind = tiny_setup(split, tmp_path / "aids"), OBJECTIVES.load("self_retrieval")
    scst = trained_weights(SelfCritical(**setup.rl), split, tmp_path)
    assert same_weights(scst, trained_weights(kind(setup, weight=0.0), split, tmp_path))
    assert not same_weights(scst, trained_weights(kind(setup), split, tmp_path))
    with pytest.raises(CapswitchError, match=re.escape('Add needs=["listener"] to @objective')):
        kind(Setup())


def test_a_reward_may_give_lists_but_no_other_shape(split, tmp_path):
    class Tokens(Reward):
        def __call__(self, samples, batch):
            return samples.lengths.float()

    class Listed(Reward):
        def __call__(self, samples, batch):
            return samples.lengths.tolist()

    class OfImage(Reward):
        def __call__(self, samples, batch):
            return samples.lengths[:, :1]

    weights = [trained_weights(SelfCritical(kind()), split, tmp_path) for kind in (Tokens, Listed)]
    assert same_weights(*weights)
    with pytest.raises(CapswitchError, match=r"OfImage gave the shape \[\d+, 1\]"):
        trained_weights(SelfCritical(WeightedSum((1, Tokens()), (1, OfImage()))), split, tmp_path)


def test_an_objective_that_needs_the_listener_is_cautioned(tmp_path):
    params = load(tmp_path, CODE["self_retrieval"], comparisons={"methods": "self_retrieval"})
    assert any("R@K columns flatter self_retrieval" in remark for remark in remarks(params))
    (own,) = remarks_on_export(params, "self_retrieval")
    assert "flatter self_retrieval" in own and own not in remarks_on_export(params, None)


LOSS = "@classifier_loss('mine')\ndef mine(a, b, c, *, {}): ..."
OBJECTIVE = "@objective('mine')\nclass Mine(SelfCritical):\n "
NEEDING = "@objective('mine', needs={})\nclass Mine(SelfCritical):\n def __init__(self, setup): ..."
JUDGE_AS_REWARD = {"methods": "mine", "reward_model": "google/siglip-base-patch16-224"}
BODY = CODE["show_tell"].replace("from torch import nn\n\n", "import torch.nn as nn; ")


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
        ("@metric('mine')\ndef f(): ...", {}, "Write it as f(captions)."),
        ("@metric('mine')\ndef f(a, *, images): ...", {}, "line 2: Put 'images' before the *"),
        (NEEDING.format("'listner'"), {}, "line 2: needs: 'listner' is not known. Did you mean"),
        (NEEDING.format("['retriever']"), {}, "line 2: The retriever scores the results"),
        (NEEDING.format("['reward_model']"), {"comparisons": JUDGE_AS_REWARD}, "never a reward"),
        (NEEDING.format("'entailment', keep_best='reward'"), {}, "only the training split"),
        ("@metric('mine')\ndef f(a, b, c, *, k=1): ...", {}, "idea.py, line 2: f cannot take"),
        ("@classifier_loss('mine')\ndef f(a, b): ...", {}, "f(logits, targets, frozen_logits)"),
        ("@decoder('mine')\ndef f(a, b): ...", {}, "f(model, regions, *, classifier, max_steps)"),
        ("@sampler('mine')\ndef f(a, b): ...", {}, "f(model, regions, count, *, classifier, max"),
        (CODE["less_bias"].replace("@dataclass", "#"), {}, "Put @dataclass(frozen=True) above"),
        (CODE["less_bias"].replace(" = 0.5", ""), {}, "Give 'keep' a number"),
        (CODE["less_bias"].replace("tuned, ", ""), {}, "methods(self, tuned, frozen)"),
        (OBJECTIVE + "pass", {}, "line 2: Give 'mine' a method __init__(self, setup)"),
        (OBJECTIVE + "def __init__(self): ...", {}, "Write it as __init__(self, setup)"),
        (BODY.replace("size, feature_size,", "size,"), {}, "feature_size, *, hidden_size)"),
        (BODY.replace("memory, width", "memory"), {}, "Write it as start(self, memory, width)"),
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


def test_an_objective_keeps_a_key_of_its_own_named_batch_size(tmp_path):
    code = OBJECTIVE + "def __init__(self, setup, *, batch_size=7): ..."
    params = load(tmp_path, code, comparisons={"methods": ["mine"]})
    (retrain,) = ComparisonPlan(params).retrainings.values()
    assert (retrain.settings, retrain.loop) == ({"batch_size": 7}, {})


def loss_named(name):
    return "from capswitch.extend import *\n" + LOSS.format("k=1").replace("mine", name) + "\n"


def versions(folder, *names):
    plugins.load_plugins(folder / f"{name}.py" for name in names)
    return {name: CLASSIFIER_LOSSES[name].version for name in names}


@pytest.mark.parametrize(
    ("edited", "affected"),
    [("only_first", {"first"}), ("only_second", {"second"}), ("under_both", {"first", "second"})],
)
def test_a_plugin_counts_just_the_modules_that_it_imports(tmp_path, edited, affected):
    (tmp_path / "for_both.py").write_text("import under_both")
    for helper in ("only_first", "only_second", "under_both"):
        (tmp_path / f"{helper}.py").write_text("")
    for name in ("first", "second"):
        imports = (
            f"import under_both, for_both, only_{name}"
            if name == "first"
            else (
                "import importlib; importlib.import_module('for_both'); from only_second import *"
            )
        )
        (tmp_path / f"{name}.py").write_text(loss_named(name) + imports)
    before = versions(tmp_path, "first", "second")
    assert versions(tmp_path, "second", "first") == before
    (tmp_path / f"{edited}.py").write_text("VALUE = 2")
    after = versions(tmp_path, "first", "second")
    assert {name for name in before if before[name] != after[name]} == affected
    for helper in tmp_path.glob("*.py"):
        helper.unlink()  # so that the next case imports its own


def test_versions_that_counted_an_earlier_plugins_modules_stay_current(tmp_path):
    helpers = [tmp_path / "beside_first.py", tmp_path / "beside_second.py"]
    for helper, name in zip(helpers, ("first", "second"), strict=True):
        helper.write_text(f"NAME = {name!r}")
        (tmp_path / f"{name}.py").write_text(loss_named(name) + f"import {helper.stem}")

    def stored_version(name, counted):
        source = (tmp_path / f"{name}.py").read_bytes()
        return f"file:{digest_of([source.hex(), *map(file_digest, counted)])}"

    def job_with(version):
        return Job("finetune", "", {}, {}, {"classifier_loss second": version}, {}, "")

    record = Record(job_with(stored_version("second", helpers)), {})
    now = versions(tmp_path, "first", "second")
    assert now["first"] == stored_version("first", helpers[:1])
    assert changes(record, job_with(now["second"]), {}) == []
    helpers[1].write_text("NAME = 'edited'")
    now = versions(tmp_path, "first", "second")
    assert changes(record, job_with(now["second"]), {}) == ["the version of classifier_loss second"]


BY_LOCATION = """import importlib.util as util
spec = util.spec_from_file_location("cached", __file__.replace("idea.py", "cached.py"))
cached = util.module_from_spec(spec)
spec.loader.exec_module(cached)"""


@pytest.mark.parametrize("importing", ["import cached", BY_LOCATION])
def test_a_helper_edited_at_the_same_size_and_time_runs_as_edited(tmp_path, importing):
    helper = tmp_path / "cached.py"
    helper.write_text("VALUE = 1")
    py_compile.compile(helper, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    times = helper.stat()
    helper.write_text("VALUE = 2")
    os.utime(helper, ns=(times.st_atime_ns, times.st_mtime_ns))
    load(tmp_path, f"{importing}\n" + LOSS.format("k=cached.VALUE"))
    assert CLASSIFIER_LOSSES["mine"].keys["k"].default == 2


RETRIEVER = """class Retriever:
    def __init__(self, device): ...
    def embed_captions(self, captions): ...
    def embed_images(self, ids, paths):
        return [[1.0]]
"""


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[[1.0]]", "1 / 0", "mine.py, line 5: ZeroDivisionError"),
        ("[[1.0]]", "[[1.0], []]", "mine.py, line 4: embed_images gave [[1.0], []]"),
        ("[[1.0]]", "(", "mine.py, line 5: '(' was never closed"),
        ("ids, paths", "ids", "mine.py, line 4: embed_images cannot take"),
        ("self, device", "self", "Write it as __init__(self, device)"),
    ],
)
def test_a_fault_in_a_retriever_names_its_line(tmp_path, old, new, message):
    (tmp_path / "mine.py").write_text(RETRIEVER.replace(old, new))
    with pytest.raises((CapswitchError, ZeroDivisionError, SyntaxError)) as raised:
        UserRetriever(tmp_path / "mine.py", "cpu").embed_images(["1"], [None])
    assert message in user_message(raised.value)
