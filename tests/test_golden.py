"""Whatever declares a version gives the values in golden.json, until that version rises.

If a change is meant to alter results, raise the version, so that studies run that work again, and
then: pytest tests/test_golden.py --renew-golden
"""

import json
import zlib
from collections import Counter
from dataclasses import replace

import h5py
import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from capswitch.api.inputs import chat_tokens
from capswitch.core import plugins, registry
from capswitch.data.batches import Forced, Regions, Sentences
from capswitch.data.chat import ChatModel, chat_hub
from capswitch.data.features.captioner_backbone import CaptionerBackbone, captioner_hub
from capswitch.data.features.pretrained_backbone import PretrainedBackbone
from capswitch.metrics.evaluation import Evaluation, System
from capswitch.metrics.trained import TrainedMatcher, TrainedRetriever
from capswitch.models.foreign.chat import ChatCaptioner
from capswitch.models.foreign.hugging_face import from_hugging_face
from capswitch.models.matching.matcher import Matcher
from capswitch.pipeline.launcher import read_plan
from capswitch.provenance.execution import run_stage
from capswitch.stages import VERSIONS
from capswitch.stages.shared.task import Task
from capswitch.switch.finetune import Grid
from capswitch.switch.losses import grid_cells
from capswitch.training.objectives.cross_entropy import CrossEntropy
from capswitch.training.objectives.self_critical import SelfCritical
from capswitch.training.rewards.cider import CiderReward

from chat_models import save_chat_model
from helpers import (
    CHECKOUT,
    CPU,
    FEATURE_SIZE,
    aligned_models,
    batches_of,
    talkative,
    tiny_listener,
    tiny_model,
    tiny_setup,
    write_pictures,
)
from pretrained_models import save_random
from studies import CHAT_STAGES, unpack_format_1

GOLDEN = CHECKOUT / "tests" / "fixtures" / "golden.json"
# These vary with the installation, and no result with them.
INCIDENTAL = ("signature", "signatures")


@pytest.fixture
def golden(request):
    def check(name, version, values):
        stored, values = json.loads(GOLDEN.read_text()), [float(f"{each:.6g}") for each in values]
        before = stored.get(name, {"version": None})
        if before["version"] == version:
            hint = f"The results of {name} have changed. Undo that, or raise its version."
            assert values == pytest.approx(before["values"], rel=1e-3, abs=1e-4), hint
        else:
            assert request.config.option.renew_golden, f"{name} is new: run with --renew-golden."
            stored[name] = {"version": version, "values": values}
            lines = (f"{json.dumps(key)}: {json.dumps(stored[key])}" for key in sorted(stored))
            GOLDEN.write_text("{\n" + ",\n".join(lines) + "\n}\n")

    return check


def moments(values):
    """Two numbers that move with any of the values, and with their order."""
    flat = np.nan_to_num(np.ravel(np.asarray(values, dtype=np.float64)), posinf=0, neginf=0)
    return [np.abs(flat).mean(), np.abs(flat) @ np.cos(np.arange(len(flat))) ** 2 / len(flat)]


def step_of(objective, split, model=None):
    model, batches = model or tiny_model(split), batches_of(split, batch_size=8)
    torch.manual_seed(0)
    weights = [*model.parameters(), *objective.trained_with(model)]
    objective.prepare(model, batches)
    loss, logged, _ = objective(model, replace(batches[0], epoch=10))
    gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
    gradients = torch.cat([each.flatten() for each in gradients])
    return [loss.item(), 1000 * gradients.abs().mean(), *(each.item() for each in logged.values())]


def names(*registries):
    return [pytest.param(each, id=each.name) for among in registries for each in among.values()]


@pytest.mark.parametrize("declared", names(registry.ARCHITECTURES))
def test_an_architecture_gives_its_stored_values(golden, split, declared):
    model = tiny_model(split, declared.name, dropout=0.2).train()
    golden(f"architecture {declared.name}", declared.version, step_of(CrossEntropy(), split, model))
    keys = " ".join(f"{key}{list(each.shape)}" for key, each in model.state_dict().items())
    golden(
        f"layout of {declared.name}",
        declared.version,
        divmod(zlib.crc32(keys.encode()) % 10**4, 100),
    )


def test_pretrained_models_give_their_stored_values(golden, tmp_path):
    blip, clip = (str(save_random(name, tmp_path / name)) for name in ("blip", "clip"))
    picture = Image.radial_gradient("L").convert("RGB")
    backbones = (
        CaptionerBackbone(blip, None, 1, CPU, ""),
        PretrainedBackbone(clip, None, 2, CPU, ""),
    )
    whole, pooled = (each([each.prepare(picture)]).numpy() for each in backbones)
    golden("backbones", VERSIONS["features"], [*moments(whole), *moments(pooled)])
    model = from_hugging_face(captioner_hub(blip, None), whole.shape[-1])
    captions = Forced.of(Sentences.pad([[[5, 7, 11, 3]]]), model.vocabulary.start, CPU)
    logits = model.classifier(model.body(Regions.pad(list(whole), CPU), captions)).detach()
    version = registry.FOREIGN_ARCHITECTURES["pretrained"].version
    golden("architecture pretrained", version, moments(logits))


def test_the_models_on_a_text_encoder_give_their_stored_values(golden, split, tmp_path):
    for model in aligned_models(split, tmp_path):
        captions = model.read([each.tokenized for each in split.examples], CPU)
        cosines = model.all_pairs(split.regions(range(len(split))), captions).detach()
        golden(f"aligned {model.kind}", VERSIONS[model.kind], moments(cosines))


@pytest.mark.parametrize("declared", names(registry.OBJECTIVES))
def test_an_objective_gives_its_stored_values(golden, split, tmp_path, declared):
    own = {"epsilon": 0.5} if "epsilon" in declared.keys else {}
    own |= {"d_warmup": 2, "d_size": 8} if "d_size" in declared.keys else {}
    objective = declared.load()(tiny_setup(split, tmp_path), **own)
    model = tiny_model(split, declared.architecture or "att2in")
    values = step_of(objective, split, model)
    for method in declared.pretraining[:1]:
        values += step_of(getattr(objective, method)(), split, model)
    for method in declared.sampling[:1]:
        drawn = getattr(objective, method)(model, split.regions(range(4)), 3, max_steps=5)
        values += moments(drawn.log_probs)
    golden(f"objective {declared.name}", declared.version, values)


def check_the_losses_of_ce_and_rl(golden, split):
    smoothed = CrossEntropy(label_smoothing=0.1, sampling_increase=0.1)
    golden("loss of ce", VERSIONS["ce"], step_of(smoothed, split))
    losses = (SelfCritical(baseline=each, max_steps=6) for each in ("greedy", "leave_one_out"))
    golden("loss of rl", VERSIONS["rl"], [n for loss in losses for n in step_of(loss, split)])


def test_ce_and_rl_give_their_stored_values_and_a_changed_reward_fails(golden, split, monkeypatch):
    check_the_losses_of_ce_and_rl(golden, split)
    monkeypatch.setattr(CiderReward, "combine", lambda _, pairs, n, batch: 1.02 * pairs.sum(-1) / n)
    with pytest.raises(AssertionError, match="loss of rl have changed"):
        check_the_losses_of_ce_and_rl(golden, split)


@pytest.mark.parametrize("declared", names(registry.CLASSIFIER_LOSSES))
def test_a_classifier_loss_gives_its_stored_values(golden, split, declared):
    axes = {key: [each.default] for key, each in declared.keys.items()}
    cells = grid_cells([declared.name], axes | {"lr": [0.05], "beta_prime": [0.5]})
    model, values = tiny_model(split, dropout=0.2), []
    for noisy in (False, True):
        (tuned,) = Grid(model, cells, noisy=noisy).train(batches_of(split), 3).values()
        methods = next(iter(cells.values())).methods(tuned, model.classifier.copy())
        assert methods.keys() == declared.labels.keys()
        values += [
            n for classifier in methods.values() for part in classifier for n in moments(part)
        ]
    golden(f"classifier_loss {declared.name}", declared.version, values)


@pytest.mark.parametrize("declared", names(registry.DECODERS, registry.SAMPLERS))
def test_a_decoder_gives_its_stored_values(golden, split, declared):
    model, count = talkative(split, "att2in"), [3] * (declared.name in registry.SAMPLERS)
    torch.manual_seed(0)
    (tokens, _), log_probs = declared.load()(model, split.regions(range(6)), *count, max_steps=6)
    golden(f"decoder {declared.name}", declared.version, [*moments(tokens), *moments(log_probs)])


@pytest.mark.parametrize(
    "name",
    # Java is slow to start, and SPICE needs files that cannot be had everywhere.
    [
        pytest.param(n, marks=[pytest.mark.full] * (n == "meteor"))
        for n in registry.METRICS
        if n != "spice"
    ],
)
def test_a_metric_gives_its_stored_values(golden, split, tmp_path, name):
    declared, examples = registry.METRICS[name], split.examples[:6]
    write_pictures(tmp_path, [each.file for each in examples])
    kinds = {"judge_model": "clip", "clip_model": "clip", "bert_model": "nli"}
    places = {n: str(save_random(kinds[n], tmp_path / n)) for n in kinds if n in declared.reads}
    places["synonyms"] = str(tmp_path / "synonyms.txt")
    (tmp_path / "synonyms.txt").write_text("dog\ncat\nbird\nbed\n")
    retriever = TrainedRetriever(tiny_listener(split), split.store, CPU)
    matcher = TrainedMatcher(Matcher(split.vocabulary, FEATURE_SIZE, 6, 0.0), split.store, CPU)
    evaluation = Evaluation(
        examples,
        training_counts=Counter(" ".join(each.tokenized[0] for each in split.examples).split()),
        images=[tmp_path / each.file for each in examples],
        settings={"clip_prefix": "a ", **places},
        device="cpu",
        precision="float32",
        retriever=("retriever", retriever),
        matcher=("matcher", matcher),
    )
    base = ["a dog on a bed"] * 6
    said = [
        "an animal on a bed",
        "the cat cat is on a",
        "a red bird",
        *base[:2],
        "a cat in the snow",
    ]
    (columns,) = declared.load()(evaluation, [System(said, said, System(base, base))])
    golden(f"metric {name}", declared.version, [column.value for column in columns.values()])


@pytest.fixture(scope="module")
def stored_study(tmp_path_factory):
    """Each job gets the inputs that are stored, so that no rounding builds up along the way."""
    unpack_format_1("finished", folder := tmp_path_factory.mktemp("golden") / "study")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        shorter = {"ce": {"epochs": 1}, "rl": {"epochs": 1}}
        plan = read_plan(shorter)
        later = read_plan({"distil": {"enabled": True, "epochs": 1}})  # format 1 lacked this stage
        plan.jobs |= {name: job for name, job in later.jobs.items() if job.stage == "distil"}
        return folder, plan


def numbers_in(value):
    if isinstance(value, dict):
        return numbers_in([value[key] for key in sorted(value) if key not in INCIDENTAL])
    if isinstance(value, list):
        return [number for each in value for number in numbers_in(each)]
    return [zlib.crc32(value.encode()) % 100 if isinstance(value, str) else value or 0]


def values_of(path):
    if path.suffix == ".md":  # a model card's wording is no result
        return []
    if path.name == "curve.json":
        return numbers_in(json.loads(path.read_text())["points"])
    if path.suffix == ".json":
        return moments(numbers_in(json.loads(path.read_text())) or [0])
    if path.suffix == ".png":
        return moments(Image.open(path))
    if path.suffix == ".h5":
        with h5py.File(path) as store:
            return [*moments(store["features"]), *moments(store["boxes"])]
    return moments(torch.cat([each.flatten().double() for each in load_file(path).values()]))


def test_a_chat_model_gives_its_stored_values(golden, tmp_path):
    chat = ChatModel(chat_hub(str(save_chat_model("idefics3", tmp_path))), torch.float32)
    regions = chat_tokens(chat, [Image.radial_gradient("L")])
    golden("image tokens", VERSIONS["image_tokens"], moments(regions.features))
    model = ChatCaptioner(chat, "Say it", regions.features.shape[-1], "float32")
    said = [*model.vocabulary.encode("a red dog"), model.vocabulary.end]
    hidden = model.body(regions, Forced.of(Sentences.pad([[said]]), model.vocabulary.start, CPU))
    golden("states", VERSIONS["states"], [*said, *moments(hidden)])


@pytest.mark.parametrize("stage", [name for name in VERSIONS if name not in CHAT_STAGES])
def test_a_stage_gives_its_stored_values(golden, stored_study, tmp_path, monkeypatch, stage):
    folder, plan = stored_study
    monkeypatch.chdir(folder)
    jobs = [job for job in plan.jobs.values() if job.stage == stage]
    assert jobs
    for job in jobs:
        (out := tmp_path / job.id).mkdir(parents=True)
        run_stage(Task(job, plan.context, out))
        files = (n for n in sorted(out.rglob("*.*")) if n.is_file() and "checkpoint" not in n.name)
        values = [number for path in files for number in values_of(path)]
        values = values if stage != "data" else moments(values)
        golden(f"job {job.id}", job.versions, values)


def test_what_is_read_from_the_source_is_what_python_sees():
    for among in (*plugins._REGISTRIES, registry.FOREIGN_ARCHITECTURES):
        for declared in among.values():
            seen = dict(plugins._keys(declared.load()))
            if among is registry.CLASSIFIER_LOSSES:  # dataclasses, whose fields are no keywords
                seen = {
                    key: (n.annotation, getattr(declared.load(), key))
                    for key, n in declared.keys.items()
                }
            assert declared.keys == seen
