import json
import re
import runpy
import shlex
import shutil
import subprocess

import pytest
from dvc.utils.hydra import apply_overrides, get_hydra_sweeps
from dvc.utils.serialize import load_yaml

from capswitch.api.workspace import preset_params
from capswitch.cli import main
from capswitch.config import schema
from capswitch.config.loading import default_values, flatten, load_params
from capswitch.core.errors import CapswitchError
from capswitch.core.registry import comparisons

from helpers import CHECKOUT
from studies import GIT_IDENTITY


@pytest.fixture
def load(tmp_path):
    def load(text, **overrides):
        (tmp_path / "params.yaml").write_text(text)
        return load_params(tmp_path / "params.yaml", overrides)

    return load


def test_a_rate_is_the_same_number_to_us_and_to_dvc(load, tmp_path):
    params = load("rl:\n  lr: 5e-5\n", finetune={"lr": ["1e-4", 1]})
    assert params.rl.lr == load_yaml(tmp_path / "params.yaml")["rl"]["lr"] == 0.00005
    assert params.finetune.lr == [0.0001, 1.0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "decode: {beam_sise: 3}",
            "decode.beam_sise is not a parameter. Did you mean 'beam_size'?",
        ),
        ("beam_size: 3", "Did you mean decode.beam_size or rerank.beam_size?"),
        ("modles: []", "Did you mean 'models'?"),
        ("models: [att2n]", "models: 'att2n' is not known. Did you mean 'att2in'?"),
        ("decode: {beam_size: 0}", "decode.beam_size: it is 0, but should be greater than"),
        ("decode: {beam_size: true}", "decode.beam_size: it is True"),
        ("decode: 5", "decode: it is 5, but should be a section"),
        ("finetune: {lr: [.nan]}", "finetune.lr: it is nan"),
        ("finetune: {lr: []}", "finetune.lr"),
        ("threads: many", "threads: it is 'many'"),
        ("ce: {per_model: {updown: {epoch: 1}}}", "updown.epoch is not a parameter. Did you mean"),
        ("architectures: {att2in: {hiden_size: 1}}", "Did you mean 'hidden_size'?"),
        ("architectures: {transformer: {heads: 7}}", "divides hidden_size"),
        ("rl: {baseline: leave_one_out, samples: 1}", "rl.samples"),
        ("comparisons: {methods: [topk]}", "Did you mean 'top_k'?"),
        ("comparisons: {models: [aoa]}", "'aoa' is not in models"),
        ("comparisons: {entropy: [{eta: 1}, {etta: 1}]}", "comparisons.entropy.etta is not a"),
        ("comparisons: {partial_off_policy: {epsilon: 2}}", "off_policy.epsilon: it is 2"),
        ("comparisons: {partial_off_policy: {weights: two}}", "'one', 'truncated' or 'exact'"),
        ("finetune: {tau: [-1]}", "finetune.tau: it is -1"),
        (
            "comparisons: {methods: clip_reward, reward_model: google/siglip-base-patch16-224}",
            "the judge is never a reward",
        ),
        ("pin: [att2n]", "Did you mean 'att2in'?"),
        ("seed: 1\nseed: 2", "line 2"),
        ("seed: [1", "Correct the YAML"),
        ("version: 4", "version"),
        ("", "must hold keys"),
    ],
)
def test_a_fault_is_named_with_its_remedy(load, text, message):
    with pytest.raises(CapswitchError, match=re.escape(message)):
        load(text)


@pytest.mark.parametrize(
    ("key", "values"),
    [
        ("rl.lr", [1e-3, 5e-5]),
        ("rl.per_model.transformer.lr", [0.1, 0.2]),
        ("rl.validate_every", [None, 10]),
        ("decode.max_steps", ["auto", 5]),
        ("decode.decoder", ["beam", "greedy"]),
        ("ce.frequency_bias", [True, False]),
        ("prompt", ["Say what's there.", "Briefly, describe it."]),
    ],
)
def test_a_list_for_one_value_names_a_sweep_that_dvc_reads_as_those_values(
    load, tmp_path, key, values
):
    with pytest.raises(CapswitchError, match=f"^--set: {key}: it takes one value.*all$") as raised:
        preset_params("scenes", [f"{key}={json.dumps(values)}"])
    words = shlex.split(str(raised.value).partition("sweep: ")[2])
    assert words[:5] == ["dvc", "exp", "run", "--queue", "-S"]
    path = shutil.copy(CHECKOUT / "params.yaml", tmp_path)
    swept = []
    for experiment in get_hydra_sweeps({path: [words[5]]}):
        apply_overrides(path, experiment[path])
        swept.append(flatten(load_yaml(path))[key])
    assert swept == values


def test_all_faults_are_named_at_once(load):
    with pytest.raises(CapswitchError, match=r"(?s)seed.*decode\.beam_size"):
        load("seed: -1\ndecode: {beam_size: x}")


def test_a_setting_reaches_every_grid_of_a_list(load):
    text = preset_params("diversity", ["comparisons.partial_off_policy.lr=[1e-4]"])
    assert [grid.lr for grid in load(text).comparisons.partial_off_policy] == [[1e-4]] * 3


def test_seed_is_one_value_or_a_list(load):
    assert load("seed: 3").seed == [3]
    assert load("seed: [3, 1, 3]").seed == [3, 1]


@pytest.mark.parametrize(
    "preset", sorted(path.stem for path in CHECKOUT.glob("workflow/presets/*"))
)
def test_a_preset_keeps_the_comments_and_a_key_on_each_line(load, preset):
    text = preset_params(preset, ["decode.beam_size=3", "finetune.lr=[1e-4, 1e-5]"])
    assert re.search(r"^  beam_size: 3$", text, re.MULTILINE)
    assert "# one value, or a list" in text
    assert load(text).finetune.lr == [1e-4, 1e-5]


def test_the_scenes_preset_is_the_checkouts_params(load):
    checkouts = load_params(CHECKOUT / "params.yaml")
    assert load(preset_params("scenes")).model_dump() == checkouts.model_dump()


def test_the_coco_preset_has_the_papers_settings(load):
    coco, paper = load(preset_params("coco")), load("seed: 0")
    differing = {"vinvl": {"bert"}}
    assert coco.architectures.model_dump(exclude=differing) == paper.architectures.model_dump(
        exclude=differing
    )
    for stage in ("ce", "rl"):
        preset = getattr(coco, stage).for_model("updown")
        defaults = getattr(paper, stage).for_model("updown")
        assert dict(preset) == dict(defaults) | {
            "validate_every": 3000,
            "per_model": preset.per_model,
        }
    assert coco.ce.for_model("transformer").schedule == "noam"
    assert (coco.vocabulary.rule, coco.finetune.procedure) == ("toolkit", "noisy")


def test_every_key_is_in_the_docs():
    keys = flatten(default_values())
    names = ("parameters", "comparisons", "vinvl")
    pages = ((CHECKOUT / "docs" / f"{page}.md").read_text() for page in names)
    documented = set(re.findall(r"\w+", " ".join(pages)))
    keys |= {key: 0 for method in comparisons().values() for key in method.keys}
    assert {part for key in keys for part in key.split(".")} <= documented


def parameters_page():
    return runpy.run_path(CHECKOUT / "tools" / "write_parameters_page.py")["page_text"]()


def test_the_parameters_page_is_current():
    page = (CHECKOUT / "docs" / "parameters.md").read_text()
    assert page == parameters_page(), "Run `make generate`."


def test_the_page_is_refused_while_a_key_lacks_its_meaning(monkeypatch):
    monkeypatch.setattr(schema.Features.model_fields["grid"], "description", None)
    with pytest.raises(ValueError, match=r"Give features\.grid a meaning"):
        parameters_page()


def test_init_makes_a_committed_study_without_telemetry(tmp_path, monkeypatch):
    for name, value in GIT_IDENTITY.items():
        monkeypatch.setenv(name, value)
    assert main(["init", str(tmp_path / "new"), "--preset", "smoke", "--set", "seed=[1, 2]"]) == 0
    assert load_params(tmp_path / "new" / "params.yaml").seed == [1, 2]
    assert subprocess.check_output(["git", "status", "--short"], cwd=tmp_path / "new") == b""
    for config in (tmp_path / "new" / ".dvc" / "config", CHECKOUT / ".dvc" / "config"):
        assert "analytics = false" in config.read_text()
        assert "check_update = false" in config.read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["new", "--preset", "flikr8k"], "Did you mean 'flickr8k'?"),
        (["new", "--set", "decode.beam=3"], "Did you mean 'beam_size'?"),
        (["new", "--set", "seed"], "KEY=VALUE"),
        (["new", "--set", "data.path=nowhere"], "nowhere does not exist"),
        (["."], "not empty"),
    ],
)
def test_init_refuses_before_it_writes(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.txt").touch()
    assert main(["init", *arguments]) == 1
    assert message in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["mine.txt"]
