"""Pretrained models by name: their revisions, and what happens when they cannot be had."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers as hf
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file, save_file

import capswitch
from capswitch.api.inputs import FeatureMaker
from capswitch.api.workspace import preset_params
from capswitch.config.loading import PARAMS, parse_yaml, validate
from capswitch.core.errors import CapswitchError
from capswitch.data.chat import ChatModel, chat_hub
from capswitch.data.features.backbone import backbone_class
from capswitch.data.features.captioner_backbone import captioner_hub
from capswitch.data.features.store import FeatureStore, ImageFeatures, write_store
from capswitch.data.hub import Hub
from capswitch.data.hub_files import find_obstacle
from capswitch.metrics.embedding_cache import key_of, picture_key
from capswitch.metrics.evaluation import Evaluation
from capswitch.metrics.image_text import PretrainedImageText
from capswitch.models.foreign.chat import ChatCaptioner
from capswitch.models.foreign.hugging_face import from_hugging_face, save_hugging_face
from capswitch.pipeline.launcher import read_plan
from capswitch.pipeline.pretrained_models import model_faults, revisions_of_base
from capswitch.stages.shared.base_model import load_base
from capswitch.stages.shared.revisions import job_revision, run_revision, start_run
from capswitch.stages.shared.task import Context, Job, Task
from capswitch.training.objectives.cross_entropy import CrossEntropy

from chat_models import save_chat_model
from helpers import CPU, FEATURE_SIZE, example, split_of, tiny_model, trainer
from mock_hub import go_offline, serving
from pretrained_models import save_random

NAME = "someone/model"
PICTURE = Image.fromarray(np.random.default_rng(0).integers(256, size=(16, 16, 3), dtype=np.uint8))


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with serving(tmp_path / "cache", monkeypatch) as server:
        yield server


def save_detr(folder):
    net = hf.ResNetConfig(embedding_size=4, hidden_sizes=[4, 8], depths=[1, 1])
    sizes = {"encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
    config = hf.DetrConfig(backbone_config=net, d_model=32, num_queries=6, **sizes)
    for part in (hf.DetrForObjectDetection(config), hf.DetrImageProcessorPil()):
        part.save_pretrained(folder)
    return folder


def change_weights(folder):
    weights = load_file(folder / "model.safetensors")
    for key, tensor in weights.items():
        if tensor.ndim > 1:
            weights[key] = tensor + torch.randn_like(tensor)
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


def load_backbone(place, of_captioner=False):
    return backbone_class(place, of_captioner)(place, 16, 2, CPU, "float32")


def exported_features(origin, size):
    return FeatureMaker(Path("export"), origin, size, CPU, "float32", False)([PICTURE]).features


def judge(cache, **settings):
    evaluation = Evaluation([], settings={"judge_model": NAME, **settings}, cache=cache)
    return PretrainedImageText(evaluation, "judge_model")


def params_with(*settings):
    return validate(parse_yaml(preset_params("smoke", settings), PARAMS), "the test")


@pytest.mark.parametrize("kind", ["clip", "detr", "blip"])
def test_an_export_keeps_its_backbones_revision_when_the_hub_moves_on(hub, tmp_path, kind):
    folder = save_detr(tmp_path / "m") if kind == "detr" else save_random(kind, tmp_path / "m")
    commit = hub.publish(NAME, folder)
    first = load_backbone(NAME, kind == "blip")
    expected = first.unpack("", first([first.prepare(PICTURE)])[0].numpy()).features
    origin, size = first.description(), expected.shape[1]
    assert origin["revision"] == commit
    newer = hub.publish(NAME, change_weights(folder))
    # Stored without a revision, it takes the one that is in the cache.
    unknown = {key: value for key, value in origin.items() if key != "revision"}
    for stored in (unknown, unknown | {"revision": None}):
        np.testing.assert_array_equal(exported_features(stored, size)[0], expected)
    second = load_backbone(NAME, kind == "blip").description()
    assert second["revision"] == newer
    assert not np.allclose(exported_features(second, size)[0], expected)
    np.testing.assert_array_equal(exported_features(origin, size)[0], expected)


def test_offline_the_revision_is_the_cached_one_and_a_folder_has_none(hub, tmp_path, monkeypatch):
    folder = save_random("clip", tmp_path / "m")
    commit = hub.publish(NAME, folder)
    load_backbone(NAME)
    go_offline(monkeypatch)
    assert load_backbone(NAME).description()["revision"] == commit
    assert load_backbone(str(folder)).description()["revision"] is None


def test_the_judges_cache_and_signature_tell_two_revisions_apart(hub, tmp_path):
    folder = save_random("clip", tmp_path / "m")
    commit = hub.publish(NAME, folder)
    first = judge(tmp_path / "embeddings")
    before = first.embed_captions(["a dog"])
    newer = hub.publish(NAME, change_weights(folder))
    second = judge(tmp_path / "embeddings")
    assert first.label.startswith(f"{NAME}@{commit[:8]}")
    assert second.label.startswith(f"{NAME}@{newer[:8]}")
    after = second.embed_captions(["a dog"])
    np.testing.assert_array_equal(after, judge(None).embed_captions(["a dog"]))
    assert not np.allclose(after, before)
    pinned = judge(None, judge_model_revision=commit)
    np.testing.assert_array_equal(pinned.embed_captions(["a dog"]), before)


def test_a_run_has_one_revision_and_a_resumed_job_keeps_its_own(hub, tmp_path):
    def task(stage):
        context = Context("cpu", 1, 1, 9, None, None, True, {}, [])
        return Task(Job(stage, "", {}, {}, {}, {}, ""), context, tmp_path)

    folder = save_random("bert", tmp_path / "m")
    commit = hub.publish(NAME, folder)
    assert job_revision(task("features"), NAME, "key") == commit
    newer = hub.publish(NAME, change_weights(folder))
    assert run_revision(task("score_test"), NAME, "key") == commit
    start_run({})
    assert run_revision(task("score_test"), NAME, "key") == newer
    resumed = task("features")
    assert job_revision(resumed, NAME, "key") == commit
    assert resumed.notes == {"revisions": {NAME: commit}}


def test_a_base_fits_features_unless_both_revisions_are_known_and_differ(split, tmp_path):
    def fitted(trained_on, extracted_with):
        tiny_model(split).save(tmp_path / "base", {"backbone": NAME, **trained_on})
        rows = ImageFeatures("0", np.ones((1, FEATURE_SIZE), "f4"), np.ones((1, 4), "f4"))
        write_store(tmp_path / "new.h5", [rows], {"backbone": NAME, "revision": extracted_with})
        return load_base(tmp_path / "base", FeatureStore(tmp_path / "new.h5"))

    for known in (({}, "a"), ({"revision": None}, "a"), ({"revision": "a"}, None)):
        assert fitted(*known).settings["feature_size"] == FEATURE_SIZE
    with pytest.raises(
        CapswitchError, match=r"revision a of .* revision b\. .*--forcerun features"
    ):
        fitted({"revision": "a"}, "b")
    assert revisions_of_base(params_with(f"base={tmp_path / 'base'}")) == {NAME: "a"}


def test_a_half_finished_download_is_an_obstacle_until_it_is_whole(hub, tmp_path, monkeypatch):
    hub.publish(NAME, save_random("clip", tmp_path / "m"))
    hf_hub_download(NAME, "config.json")
    assert find_obstacle(NAME) is None
    with monkeypatch.context() as offline:
        go_offline(offline)
        assert "cannot be reached" in find_obstacle(NAME).cause
    weights = Path(hf_hub_download(NAME, "model.safetensors"))
    hub.requests.clear()
    assert find_obstacle(NAME) is None
    assert not hub.requests
    weights.write_bytes(weights.read_bytes()[:-10])
    assert "cut short" in find_obstacle(NAME).cause


@pytest.mark.parametrize("file", ["model.safetensors", "tokenizer.json"])
def test_a_download_that_fails_midway_is_an_error_and_no_empty_column(hub, tmp_path, file):
    hub.publish(NAME, save_random("bert", tmp_path / "m"))
    arguments = {"1": "a dog", "2": "a bed"}, {"1": ["a dog"], "2": ["a bed"]}
    hub.refused = {file: 403}
    with pytest.raises(CapswitchError, match=r"bert_model: .* could not be loaded"):
        capswitch.score(*arguments, metrics="berts_plus", bert_model=NAME)
    hub.refused = {}
    scores = capswitch.score(*arguments, metrics="berts_plus", bert_model=NAME)
    assert scores["berts_like"] == pytest.approx(100, abs=0.01)


@pytest.mark.parametrize(
    ("key", "job", "others"),
    [
        ("features.backbone", "features", []),
        ("retriever.text_encoder", "retriever", []),
        ("listener.text_encoder", "listener", ["rerank.enabled=true"]),
        ("architectures.vinvl.bert", "ce/vinvl-seed0", ["models=[vinvl]"]),
        ("comparisons.nli_model", "aids/entailment", ["comparisons.methods=[nli]"]),
        ("comparisons.reward_model", "aids/reward_model", ["comparisons.methods=[clip_reward]"]),
    ],
)
def test_each_model_is_checked_for_the_job_that_loads_it(hub, tmp_path, key, job, others):
    params = params_with(f"{key}={NAME}", *others)
    assert model_faults(params, ["summary"]) == []
    assert not hub.requests
    message = f"{key}: '{NAME}' cannot be had: the hub answers 404. Correct its name."
    assert model_faults(params) == model_faults(params, [job]) == [(key, message, True)]
    hub.publish(NAME, save_random("bert", tmp_path / "m"))
    assert model_faults(params) == []


def test_a_folder_that_is_no_whole_model_is_refused(tmp_path):
    def fault():
        (found,) = model_faults(params_with(f"features.backbone={tmp_path}"))
        return found.message

    assert "has no config.json" in fault()
    (tmp_path / "config.json").write_text("{}")
    assert "lacks all or part of the weights" in fault()
    index = {"weight_map": {"weight": "shard.safetensors"}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    assert "lacks all or part of the weights" in fault()
    (tmp_path / "shard.safetensors").write_text("version https://git-lfs.github.com/spec/v1")
    assert "shard.safetensors is damaged" in fault()


@pytest.mark.parametrize("fault", ["not tensors", "cut short", "empty"])
def test_a_backbones_bad_bin_file_gets_a_message(tmp_path, fault):
    folder = save_random("clip", tmp_path)
    weights, path = load_file(folder / "model.safetensors"), folder / "pytorch_model.bin"
    (folder / "model.safetensors").unlink()
    torch.save(weights | {"where": Path("here")} if fault == "not tensors" else weights, path)
    if fault != "not tensors":
        path.write_bytes(path.read_bytes()[: 1000 if fault == "cut short" else 0])
    with pytest.raises(CapswitchError, match=r"features\.backbone: .* not be loaded") as raised:
        load_backbone(str(folder))
    assert ("never runs" in str(raised.value)) == (fault == "not tensors")


def test_an_adapter_is_to_be_merged_first(hub, tmp_path):
    (folder := tmp_path / "tuned").mkdir()
    (folder / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    save_file({"lora_A.weight": torch.ones(2, 2)}, folder / "adapter_model.safetensors")
    hub.publish(NAME, folder)
    for load in (capswitch.load, load_backbone, chat_hub):
        with pytest.raises(CapswitchError, match=r"adapter.* merge it"):
            load(str(folder))
    for place in (folder, NAME):
        (fault,) = model_faults(params_with(f"features.backbone={place}"))
        assert "merge it" in fault.message


def test_a_tokenizer_without_its_files_is_refused(tmp_path):
    hf.BertConfig().save_pretrained(tmp_path)
    with pytest.raises(CapswitchError, match="tokenizer are missing"):
        Hub(str(tmp_path), "key", "a BERT").load(hf.AutoTokenizer)


@pytest.mark.parametrize("umask", [0o022, 0o007])
def test_every_exported_file_follows_the_umask(tmp_path, umask):
    blip = captioner_hub(str(save_random("blip", tmp_path / "blip")), None)
    chat = ChatModel(chat_hub(str(save_chat_model("llava", tmp_path / "llava"))), torch.float32)
    export, before = tmp_path / "export", os.umask(umask)
    try:
        save_hugging_face(blip, from_hugging_face(blip, 12).classifier, export / "blip")
        ChatCaptioner(chat, "What?", 16, "float32").save(export / "chat", {})
    finally:
        os.umask(before)
    modes = {path.stat().st_mode & 0o777 for path in export.rglob("*") if path.is_file()}
    assert modes == {0o666 & ~umask}


@pytest.mark.parametrize("name", ["blip", "git", "vit_gpt2", "vit_bert"])
def test_a_captioners_whole_language_half_can_be_trained(tmp_path, name):
    model = from_hugging_face(captioner_hub(str(save_random(name, tmp_path / "m")), None), 12)
    examples = [example(n, "a red square", "a dog on a bed") for n in range(6)]
    features = list(np.random.default_rng(0).normal(size=(6, 5, 12)).astype("f4"))
    split = split_of(examples, features, tmp_path)
    split.vocabulary = model.vocabulary
    progress = trainer(model, CrossEntropy(), split, tmp_path, epochs=12, keep_last=True).run()
    assert progress.curve[-1]["loss"] < progress.curve[1]["loss"] / 2


def test_only_a_rescaled_picture_has_another_key_than_its_bytes(tmp_path):
    plain, deep = tmp_path / "plain.png", tmp_path / "deep.png"
    PICTURE.save(plain)
    Image.fromarray(np.arange(4096, dtype=np.uint16).reshape(64, 64)).save(deep)
    assert picture_key(plain, b"image") == key_of(b"image" + plain.read_bytes())
    assert picture_key(deep, b"image") != key_of(b"image" + deep.read_bytes())


def test_a_backbone_that_cannot_be_had_stops_a_study_before_any_work(hub, inside, monkeypatch):
    inside.set({"features.backbone": NAME})
    with pytest.raises(CapswitchError, match=r"features\.backbone: .* answers 404"):
        read_plan()
    go_offline(monkeypatch)
    with pytest.raises(CapswitchError, match=r"features\.backbone: .* cannot be reached"):
        read_plan()
    monkeypatch.setenv("SNAKEMAKE_PROFILE", "profiles/slurm")  # whose nodes may have a network
    assert "features" in read_plan().due
    inside.environment |= hub.environment | {"HF_HUB_OFFLINE": "1"}
    with inside.watching() as worked:
        assert "cannot be had" in inside.run("snakemake", fails=True, cold=True)
    assert not worked


def test_a_study_retries_its_judge_and_scores_all_rows_with_one_revision(hub, study, tmp_path):
    def score(job, **options):
        study.run("snakemake", f"results/score_test/{job}/record.json", cold=True, **options)

    folder = save_random("clip", tmp_path / "m")
    commit = hub.publish(NAME, folder)
    study.environment |= hub.environment
    study.set({"evaluate.metrics": ["judge"], "evaluate.judge_model": NAME})
    hub.refused = {"model.safetensors": 403}
    score("human", fails=True)
    hub.refused = {}
    score("human")
    hub.publish(NAME, change_weights(folder))
    score("att2in-seed0")
    for job in ("human", "att2in-seed0"):
        scores = json.loads((study.results / "score_test" / job / "scores.json").read_text())
        for system in scores["systems"].values():
            assert f"{NAME}@{commit[:8]}" in system["signatures"]["judge_r_at_1"]


@pytest.mark.full
def test_a_blip_by_name_is_extracted_in_shards_distilled_and_exported(hub, study, tmp_path):
    commit = hub.publish(NAME, save_random("blip", tmp_path / "m"))
    study.environment |= hub.environment
    study.set({"base": NAME, "processes": 2, "decode.max_steps": 6, "retriever.epochs": 0})
    study.set({"rerank.enabled": True, "listener.epochs": 0, "rerank.beam_size": 2})
    study.set({"distil.enabled": True, "distil.epochs": 1})
    export = study.results / "export" / "pretrained-seed0"
    study.run("snakemake", "results/export/pretrained-seed0/record.json", cold=True)
    assert json.loads((export / "model.json").read_text())["features"]["revision"] == commit
    assert "distilled" in capswitch.load(export).methods
