"""Whatever declares a version gives the values in golden.json, until that version rises.

If a change is meant to alter results, raise the version, so that studies run that work again, and
then: pytest tests/test_golden.py --renew-golden
"""

import zlib
from collections import Counter
from functools import partial
from itertools import product

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from capswitch.api.inputs import chat_tokens
from capswitch.core import registry
from capswitch.data.batches import ForcedCaptions, Regions, Sentences
from capswitch.data.chat import ChatModel, chat_hub
from capswitch.data.features.captioner_backbone import CaptionerBackbone, captioner_hub
from capswitch.data.features.pretrained_backbone import PretrainedBackbone
from capswitch.decoding import rerank
from capswitch.decoding.beam import beam_search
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
from capswitch.training.objectives.guided import GuidedCrossEntropy
from capswitch.training.objectives.self_critical import SelfCritical
from capswitch.training.rewards.cider import CiderReward

from chat_models import save_chat_model
from golden_values import check_golden, moments, moments_of_change, numbers_in, step_of, values_of
from helpers import (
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
from studies import BASE_STAGES, unpack_format_1

RERANKING_STAGES = ["dial", "decode_test", "distil"]
# Every key that the values rest on, so that a new default does not move them.
PLAIN_DISTIL = {
    "enabled": True,
    "guidance": 0.0,
    "length_weight": None,
    "captions_per_image": 5,
    "epochs": 1,
    "batch_size": 32,
    "lr": 0.001,
    "decay": 0.5,
    "decay_every": 1,
    "share": [0.5, 0.7, 0.8, 0.9, 1.0],
}
GUIDED_DISTIL = PLAIN_DISTIL | {
    "guidance": 0.5,
    "length_weight": 1.0,
    "captions_per_image": 2,
    "epochs": 2,
    "batch_size": 8,
    "lr": 0.01,
    "share": [1.0],
}


@pytest.fixture
def golden(request):
    return partial(check_golden, renew=request.config.option.renew_golden)


def names(*registries):
    """Return the registries' components as test parameters, each with its name as id."""
    return [
        pytest.param(declared, id=declared.name)
        for of_kind in registries
        for declared in of_kind.values()
    ]


@pytest.mark.parametrize("declared", names(registry.ARCHITECTURES))
def test_an_architecture_gives_its_stored_values(golden, split, declared):
    model = tiny_model(split, declared.name, dropout=0.2).train()
    golden(f"architecture {declared.name}", declared.version, step_of(CrossEntropy(), split, model))
    keys = " ".join(f"{key}{list(tensor.shape)}" for key, tensor in model.state_dict().items())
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
    tokens, pooled = (backbone([backbone.prepare(picture)]).numpy() for backbone in backbones)
    golden("backbones", VERSIONS["features"], [*moments(tokens), *moments(pooled)])
    model = from_hugging_face(captioner_hub(blip, None), tokens.shape[-1])
    captions = ForcedCaptions.of(Sentences.pad([[[5, 7, 11, 3]]]), model.vocabulary.start, CPU)
    logits = model.classifier(model.body(Regions.pad(list(tokens), CPU), captions)).detach()
    version = registry.FOREIGN_ARCHITECTURES["pretrained"].version
    golden("architecture pretrained", version, moments(logits))


def test_the_models_on_a_text_encoder_give_their_stored_values(golden, split, tmp_path):
    for model in aligned_models(split, tmp_path):
        captions = model.tokenize([example.tokenized for example in split.examples], CPU)
        cosines = model.all_pairs(split.regions(range(len(split))), captions).detach()
        golden(f"aligned {model.kind}", VERSIONS[model.kind], moments(cosines))


@pytest.mark.parametrize("declared", names(registry.OBJECTIVES))
def test_an_objective_gives_its_stored_values(golden, split, tmp_path, declared):
    settings = {"epsilon": 0.5} if "epsilon" in declared.keys else {}
    settings |= {"d_warmup": 2, "d_size": 8} if "d_size" in declared.keys else {}
    objective = declared.load()(tiny_setup(split, tmp_path), **settings)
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
    losses = (
        SelfCritical(baseline=baseline, max_steps=6) for baseline in ("greedy", "leave_one_out")
    )
    golden(
        "loss of rl", VERSIONS["rl"], [value for loss in losses for value in step_of(loss, split)]
    )


def test_ce_and_rl_give_their_stored_values_and_a_changed_reward_fails(golden, split, monkeypatch):
    check_the_losses_of_ce_and_rl(golden, split)
    monkeypatch.setattr(
        CiderReward, "combine", lambda _, pairs, count, batch: 1.02 * pairs.sum(-1) / count
    )
    with pytest.raises(AssertionError, match="loss of rl have changed"):
        check_the_losses_of_ce_and_rl(golden, split)


@pytest.mark.parametrize("declared", names(registry.CLASSIFIER_LOSSES))
def test_a_classifier_loss_gives_its_stored_values(golden, split, declared):
    axes = {key: [spec.default] for key, spec in declared.keys.items()}
    cells = grid_cells([declared.name], axes | {"lr": [0.05], "beta_prime": [0.5]})
    model, values = tiny_model(split, dropout=0.2), []
    for noisy in (False, True):
        (tuned,) = Grid(model, cells, noisy=noisy).train(batches_of(split), 3).values()
        methods = next(iter(cells.values())).methods(tuned, model.classifier.copy())
        assert methods.keys() == declared.labels.keys()
        values += [
            value
            for classifier in methods.values()
            for part in classifier
            for value in moments(part)
        ]
    golden(f"classifier_loss {declared.name}", declared.version, values)


@pytest.mark.parametrize("declared", names(registry.CLASSIFIER_LOSSES))
def test_each_key_of_a_classifier_loss_moves_it_to_its_stored_values(golden, split, declared):
    """At a default of 1, an exponent or a factor could be dropped unseen."""
    defaults = {key: default for key, (_, default) in declared.keys.items()}
    axes = {key: [default, 3 * default] for key, default in defaults.items()}
    cells = grid_cells([declared.name], axes | {"lr": [0.05], "beta_prime": [0.5, 1.5]})
    model = talkative(split, "att2in")
    frozen = model.classifier.copy()
    updates = [
        tuple(moments_of_change(frozen.weight, classifier.weight))
        for name, tuned in Grid(model, cells).train(batches_of(split), 3).items()
        for classifier in cells[name].methods(tuned, frozen).values()
    ]
    assert len(set(updates)) == len(updates)
    golden(f"updates by classifier_loss {declared.name}", declared.version, np.ravel(updates))


@pytest.mark.parametrize("declared", names(registry.DECODERS, registry.SAMPLERS))
def test_a_decoder_gives_its_stored_values(golden, split, declared):
    model = talkative(split, "att2in")
    count = [3] if declared.name in registry.SAMPLERS else []  # only a sampler takes one
    torch.manual_seed(0)
    (tokens, _), log_probs = declared.load()(model, split.regions(range(6)), *count, max_steps=6)
    golden(f"decoder {declared.name}", declared.version, [*moments(tokens), *moments(log_probs)])


@pytest.mark.parametrize(
    "name",
    # Java is slow to start, and SPICE needs files that cannot be had everywhere.
    [
        pytest.param(name, marks=pytest.mark.full if name == "meteor" else ())
        for name in registry.METRICS
        if name != "spice"
    ],
)
def test_a_metric_gives_its_stored_values(golden, split, tmp_path, name):
    declared, examples = registry.METRICS[name], split.examples[:6]
    write_pictures(tmp_path, [example.file for example in examples])
    kinds = {"judge_model": "clip", "clip_model": "clip", "bert_model": "nli"}
    places = {
        key: str(save_random(kinds[key], tmp_path / key)) for key in kinds if key in declared.reads
    }
    places["synonyms"] = str(tmp_path / "synonyms.txt")
    (tmp_path / "synonyms.txt").write_text("dog\ncat\nbird\nbed\n")
    retriever = TrainedRetriever(tiny_listener(split), split.store, CPU)
    matcher = TrainedMatcher(Matcher(split.vocabulary, FEATURE_SIZE, 6, 0.0), split.store, CPU)
    evaluation = Evaluation(
        examples,
        training_counts=Counter(
            " ".join(example.tokenized[0] for example in split.examples).split()
        ),
        images=[tmp_path / example.file for example in examples],
        settings={"clip_prefix": "a ", **places},
        device="cpu",
        precision="float32",
        retriever=("retriever", retriever),
        matcher=("matcher", matcher),
    )
    base = ["a dog on a bed"] * 6
    captions = [
        "an animal on a bed",
        "the cat cat is on a",
        "a red bird",
        *base[:2],
        "a cat in the snow",
    ]
    (columns,) = declared.load()(evaluation, [System(captions, captions, System(base, base))])
    golden(f"metric {name}", declared.version, [column.value for column in columns.values()])


@pytest.fixture(scope="module")
def stored_study(tmp_path_factory):
    """Each job gets the inputs that are stored, so that no rounding builds up along the way."""
    unpack_format_1("finished", folder := tmp_path_factory.mktemp("golden") / "study")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        shorter = {"ce": {"epochs": 1}, "rl": {"epochs": 1}}
        plan = read_plan(shorter)
        later = read_plan({"distil": PLAIN_DISTIL})  # format 1 lacked this stage
        plan.jobs |= {name: job for name, job in later.jobs.items() if job.stage == "distil"}
        return folder, plan


def test_a_chat_model_gives_its_stored_values(golden, tmp_path):
    chat = ChatModel(chat_hub(str(save_chat_model("idefics3", tmp_path))), torch.float32)
    regions = chat_tokens(chat, [Image.radial_gradient("L")])
    golden("image tokens", VERSIONS["image_tokens"], moments(regions.features))
    model = ChatCaptioner(chat, "Say it", regions.features.shape[-1], "float32")
    tokens = [*model.vocabulary.encode("a red dog"), model.vocabulary.end]
    hidden = model.body(
        regions, ForcedCaptions.of(Sentences.pad([[tokens]]), model.vocabulary.start, CPU)
    )
    golden("states", VERSIONS["states"], [*tokens, *moments(hidden)])


@pytest.mark.parametrize("stage", [name for name in VERSIONS if name not in BASE_STAGES])
def test_a_stage_gives_its_stored_values(golden, stored_study, tmp_path, monkeypatch, stage):
    folder, plan = stored_study
    monkeypatch.chdir(folder)
    jobs = [job for job in plan.jobs.values() if job.stage == stage]
    assert jobs
    for job in jobs:
        (out := tmp_path / job.id).mkdir(parents=True)
        task = Task(job, plan.context, out)
        run_stage(task)
        files = (
            path
            for path in sorted(out.rglob("*.*"))
            if path.is_file() and "checkpoint" not in path.name
        )
        values = [number for path in files for number in values_of(path)]
        values = values if stage != "data" else moments(values)
        golden(f"job {job.id}", job.versions, values)
        if stage in ("rl", "retrain") and "start" in job.inputs:
            check_the_update_of_rl(golden, task)


def check_the_update_of_rl(golden, task):
    """Check the last weights, as the kept ones are those of the start if validation never rose."""
    job, out = task.job, task.out
    start = load_file(task.folder("start") / "weights.safetensors")["output.weight"]
    last = load_file(out / "checkpoint.safetensors")["model/output.weight"]
    assert not torch.equal(start, last)
    golden(f"update by job {job.id}", job.versions, moments_of_change(start, last))
    if job.stage == "rl":
        assert not torch.equal(start, load_file(out / "weights.safetensors")["output.weight"])


def reranking_versions(stage):
    """Return the versions of which one must rise when guidance changes what the stage gives."""
    versions = {f"stage {name}": VERSIONS[name] for name in (stage, "listener")}
    return versions | {"decoder beam": registry.DECODERS["beam"].version}


@pytest.fixture(params=["plain", "text encoder"])
def listener_kind(request):
    return request.param


@pytest.fixture
def listener(listener_kind, split, tmp_path):
    if listener_kind == "plain":
        return tiny_listener(split)
    _, listener = aligned_models(split, tmp_path)
    listener.rivals = listener.embed_images(split.regions(range(3))).detach()
    return listener


def check_guided_reranking(golden, split, listener, listener_kind):
    model, regions = talkative(split, "att2in"), split.regions(range(8))
    with torch.no_grad():
        values = moments(rerank.word_fits(listener, regions, model.vocabulary))
    choices = set()
    for guidance, prefer_ended in product([0.0, 0.7], [False, True]):
        options = {"guidance": guidance, "prefer_ended": prefer_ended}
        candidates = rerank.propose(
            model, listener, regions, model.classifier, beam_size=4, max_steps=4, **options
        )
        best = candidates.best({"length_weight": 2.0, "listener_weight": 0.5}, count=2)
        choices.add(str(best))
        values += moments(candidates.log_probs) + moments(candidates.listener_scores)
        values += moments(numbers_in(candidates.captions)) + moments(numbers_in(best))
    assert len(choices) == 4, "each option must change a choice, or its values guard nothing"
    for stage in RERANKING_STAGES:
        name = f"guided reranking in {stage}, {listener_kind} listener"
        golden(name, reranking_versions(stage), values)


def test_guided_reranking_gives_its_stored_values_and_other_guidance_fails(
    golden, split, listener, listener_kind, monkeypatch
):
    check_guided_reranking(golden, split, listener, listener_kind)
    word_fits = rerank.word_fits
    monkeypatch.setattr(rerank, "word_fits", lambda *arguments: 1.02 * word_fits(*arguments))
    with pytest.raises(AssertionError, match="listener have changed"):
        check_guided_reranking(golden, split, listener, listener_kind)


def test_a_beam_with_bonuses_gives_its_stored_values(golden, split):
    model, regions = talkative(split, "att2in"), split.regions(range(8))
    bonuses = torch.randn(8, len(model.vocabulary), generator=torch.manual_seed(0))
    (tokens, _), sums = beam_search(model, regions, 3, bonuses, max_steps=6)
    version = registry.DECODERS["beam"].version
    golden("decoder beam with bonuses", version, [*moments(tokens), *moments(sums)])


def test_guided_training_gives_its_stored_values_and_other_guidance_fails(
    golden, split, listener, listener_kind
):
    def check(guidance):
        values = step_of(GuidedCrossEntropy(listener, split, guidance), split)
        golden(f"guided loss, {listener_kind} listener", reranking_versions("distil"), values)

    check(guidance=2.0)
    with pytest.raises(AssertionError, match="listener have changed"):
        check(guidance=2.1)


@pytest.mark.parametrize("stage", RERANKING_STAGES)
def test_a_stage_with_guidance_gives_its_stored_values(
    golden, stored_study, tmp_path, monkeypatch, stage
):
    monkeypatch.chdir(stored_study[0])
    # Captions are cut off early, so that prefer_ended has some to rank last.
    settings = {"decode": {"max_steps": 9}, "rerank": {"guidance": 2.0, "prefer_ended": True}}
    if stage == "distil":
        settings["distil"] = GUIDED_DISTIL
    plan = read_plan(settings)
    run_stage(Task(plan.jobs[f"{stage}/att2in-seed0"], plan.context, tmp_path))
    if stage == "distil":
        files = [*tmp_path.rglob("teacher.json"), tmp_path / "curve.json"]
    else:
        files = list(tmp_path.rglob("reranked*.json"))
    assert files
    values = [number for path in sorted(files) for number in values_of(path)]
    golden(f"job {stage} with guidance", reranking_versions(stage), values)


def test_contrastive_gives_its_stored_captions(golden, stored_study, tmp_path, monkeypatch):
    monkeypatch.chdir(stored_study[0])
    plan = read_plan({"contrastive": {"enabled": True, "detail": [0.5]}})
    job = plan.jobs["compare/att2in-seed0-contrastive"]
    run_stage(Task(job, plan.context, tmp_path))
    files = sorted(tmp_path.rglob("contrastive*.json"))
    assert len(files) == 4  # two rows, on two splits
    values = [number for path in files for number in values_of(path)]
    golden("job compare for contrastive", job.versions["contrastive"], values)
