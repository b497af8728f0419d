"""What a large chat model needs of a GPU, with tiny ones and the CPU standing in."""

import json
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import transformers as hf
from live_tensors import LiveBytes
from PIL import Image
from safetensors.torch import load_file

import capswitch
from capswitch.api import checking
from capswitch.api.workspace import preset_params
from capswitch.config import chat_size
from capswitch.core.chat_budget import BATCH_BYTES
from capswitch.core.errors import CapswitchError
from capswitch.core.files import write_json, write_text
from capswitch.data.batches import Batches, ForcedCaptions, Sentences, Split
from capswitch.data.chat import ChatModel, chat_hub
from capswitch.data.corpus import Example
from capswitch.data.features.store import FeatureStore, write_store
from capswitch.data.hub import Hub
from capswitch.data.scenes import write_scenes
from capswitch.decoding.beam import beam_search
from capswitch.decoding.captions import caption_split
from capswitch.decoding.decoder_state import DecoderState
from capswitch.decoding.sampling import greedy, roll_out
from capswitch.models.foreign import chat as chat_module
from capswitch.models.foreign.chat import ChatCaptioner
from capswitch.pipeline.inventory import Inventory, _check_chat_memory
from capswitch.pipeline.launcher import read_plan
from capswitch.pipeline.resources import Resources
from capswitch.provenance.execution import run_stage
from capswitch.stages import CONCLUSIONS
from capswitch.stages.shared.task import Task
from capswitch.stages.shared.train import repeatable_attention
from capswitch.training import head_trainer
from capswitch.training.head_trainer import HeadTrainer
from capswitch.training.loop import Trainer
from capswitch.training.objectives.cross_entropy import CrossEntropy
from capswitch.training.validation import greedy_scores

from chat_models import PIECES, WIDE, save_chat_model
from helpers import CPU, loop_settings, schedule_of
from studies import SMALLER_THAN_SMOKE

# Qwen2.5-VL-7B. Its embeddings are a second matrix of the last layer's shape.
WEIGHTS_7B, HEAD_7B = 8_292_166_656, 152_064 * 3584
HEAD_SCALE = HEAD_7B / (len(PIECES) * WIDE)
EVERY_STAGE = [
    *SMALLER_THAN_SMOKE,
    *("data.path=photos", "base=model", "prompt=Say it", "chat.rival_prompt=the red dog"),
    *("chat.head_rl=true", "rl.epochs=1", "rl.lr=0.05", "rl.max_steps=3", "decode.max_steps=3"),
    *("finetune.lr=[0.05, 0.01]", "dial.detail=[0.5, 1.0]", "report.enabled=true"),
    *("rerank.enabled=true", "rerank.detail=[0.5, 1.0]", "rerank.beam_size=2", "listener.epochs=1"),
    *("distil.enabled=true", "distil.epochs=1", "distil.share=[0.5, 1.0]", "distil.batch_size=8"),
    *("comparisons.methods=[top_k]", "comparisons.top_k.k=[2]", "retriever.epochs=1"),
    *("contrastive.enabled=true", "contrastive.detail=[0.5]"),
    *("evaluate.metrics=[oor]", f"classifier_gigabytes={4 / HEAD_SCALE:.9f}"),
]


def as_head(tensor):
    return HEAD_SCALE if sorted(tensor.shape) == sorted((len(PIECES), WIDE)) else 0


def count_models_as_7b(monkeypatch, counter):
    """Have each model count as it is loaded, and what is made for the host alone not count."""
    load = Hub.model

    def load_and_count(*args):
        with counter.scaled(lambda _: 0):
            model = load(*args)
        others = sum(weight.numel() for weight in model.parameters() if not as_head(weight))
        with counter.scaled(lambda each: as_head(each) or (WEIGHTS_7B - 2 * HEAD_7B) / others):
            for weight in model.parameters():
                weight.data = weight.data.clone()
        return model

    def on_host(make):
        def made(*args, **options):
            with counter.scaled(lambda _: 0):
                return make(*args, **options)

        return made

    monkeypatch.setattr(Hub, "model", load_and_count)
    for name in ("HostHead", "Adam"):
        monkeypatch.setattr(head_trainer, name, on_host(getattr(head_trainer, name)))


@pytest.fixture(scope="module")
def counted(tmp_path_factory):
    """Run a 16-bit study's jobs here. Return its folder, and each stage's peak at 7B's size."""
    folder, peaks = tmp_path_factory.mktemp("counted"), {}
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(folder)
        monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
        save_chat_model("wide_qwen2_5_vl", folder / "model", torch.bfloat16)
        write_scenes(folder / "photos", {"train": 8, "val": 3, "test": 3}, seed=0)
        write_text(Path("params.yaml"), preset_params("smoke", [*EVERY_STAGE, "threads=1"]))
        plan, counter = read_plan(), LiveBytes(as_head)
        count_models_as_7b(monkeypatch, counter)
        for job in plan.jobs.values():
            if job.stage in CONCLUSIONS:
                continue
            job.folder.mkdir(parents=True)
            task = Task(job, plan.context, job.folder)
            if "tokens" not in job.inputs and job.stage != "image_tokens":
                run_stage(task)
                continue
            counter.alive, counter.peak = {}, 0
            with counter:
                run_stage(task)
            peaks[job.stage] = counter.peak
    return folder, peaks


def test_a_7b_model_needs_under_22_gb_in_every_stage(counted):
    """The weights and heads are counted. A later test holds a batch to `BATCH_BYTES`."""
    _, peaks = counted
    gigabytes = {stage: round((peak + BATCH_BYTES) / 1e9, 2) for stage, peak in peaks.items()}
    assert max(gigabytes.values()) < 22, gigabytes
    with_body = {stage for stage in peaks if peaks[stage] > 0.999 * 2 * WEIGHTS_7B}
    assert with_body == {
        *("image_tokens", "ce", "rl", "states", "decode_val", "dial", "distil", "compare"),
        *("decode_test", "diagnosis", "export"),
    }
    assert peaks["finetune"] == pytest.approx(5 * 4 * HEAD_7B)
    checked = chat_size.ChatSize(WEIGHTS_7B, HEAD_7B, 2).peak_bytes(4, in_float32=False)
    assert max(peaks.values()) + BATCH_BYTES == pytest.approx(checked)


def words_of(captions):
    return [caption.lower().replace(".", "").replace("?", "").split() for caption in captions]


def test_a_16_bit_export_has_the_head_that_was_scored(counted):
    folder, _ = counted
    export, tested = (
        folder / "results" / stage / "pretrained-seed0" for stage in ("export", "decode_test")
    )
    model, photos = capswitch.load(export), sorted(folder.glob("photos/images/test-*"))
    chosen = json.loads((tested / "selection.json").read_text())["chosen"]
    # contrastive finds other look-alikes among pictures than a study does among features.
    methods = [method for method in model.methods if not method.startswith("contrastive")]
    assert {"sft", "wft", "wft_bp", "reranked", "distilled"} == set(methods)
    if torch.cpu._is_avx512_bf16_supported():  # elsewhere, the export would run in float32
        for method in methods:
            table = json.loads((tested / f"{chosen[method]}.json").read_text())
            expected = words_of(row["caption"] for row in table)
            assert words_of(model.caption(photos, method=method)) == expected, method
    plain = hf.AutoModelForImageTextToText.from_pretrained(export / "transformers")
    scored = load_file(export / "wft_bp.safetensors")["weight"]
    assert scored.dtype == plain.dtype == torch.bfloat16
    assert torch.equal(plain.lm_head.weight, scored)


def test_an_export_with_a_float32_head_keeps_it(counted, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    model = ChatCaptioner.load(counted[0] / "results/rl/pretrained-seed0", CPU)
    model.output.float().weight.data += 1e-5
    model.save(tmp_path, {})
    again = ChatCaptioner.load(tmp_path, CPU)
    assert again.chat.model.dtype == torch.bfloat16
    assert torch.equal(again.output.weight, model.output.weight)


@pytest.fixture
def model_and_split(tmp_path):
    """A tiny Qwen, and twelve pictures of as many sizes."""
    chat = ChatModel(chat_hub(str(save_chat_model("qwen2_vl", tmp_path))), torch.float32)
    pictures = (Image.effect_mandelbrot((24 + 8 * n, 24), (-2, -1, n, 1), 9) for n in range(12))
    images = [chat.features(str(n), each.convert("RGB")) for n, each in enumerate(pictures)]
    write_store(tmp_path / "tokens.h5", images, {})
    texts = ["a red dog", "the dog", "a dog a red dog"]
    examples = [Example(image.id, "", "train", texts, texts) for image in images]
    model = ChatCaptioner(chat, "Say it", 16, "float32")
    return model, Split(examples, FeatureStore(tmp_path / "tokens.h5"), model.vocabulary, CPU)


def head_training(kind, model, split, folder):
    batches = Batches(split, batch_size=12, captions_per_image=2, max_words=5, seed=0)
    loop = loop_settings("float32", keep_last=True, epochs=3, log_every=1)
    return kind(
        model, CrossEntropy(), batches, schedule_of(0.01), loop, lambda _: {"": 0.0}, folder
    )


def test_a_batch_keeps_to_its_budget_and_gives_the_same_captions(
    model_and_split, monkeypatch, tmp_path
):
    model, split = model_and_split
    assert model.images_at_once(100, split, 5, 20) == 100
    search, budget = partial(beam_search, beam_size=5, max_steps=8), 200_000

    def searched():
        return caption_split(model, split, search, model.images_at_once(50, split, 5, 8))

    def trained():
        head_training(HeadTrainer, model, split, tmp_path).take_step()

    for work in (partial(greedy_scores, model, split, 8), searched, trained):
        results, peaks = [], []
        for allowed in (BATCH_BYTES, budget):
            monkeypatch.setattr(chat_module, "BATCH_BYTES", allowed)
            with LiveBytes() as counter:
                results.append(work())
            peaks.append(counter.peak)
        assert peaks[1] < budget < peaks[0], work
        assert results[0] == results[1]


def test_a_head_learns_alike_on_the_host_in_parts_and_after_a_stop(
    model_and_split, monkeypatch, tmp_path
):
    model, split = model_and_split
    start = model.output.weight.detach().clone()
    head_training(Trainer, model, split, tmp_path / "plain").run()
    expected = model.output.weight.detach().clone()
    assert not torch.allclose(start, expected, atol=1e-2)
    monkeypatch.setattr(chat_module, "BATCH_BYTES", 200_000)
    for steps in (1, 3):
        model.output.weight.data.copy_(start)
        trainer = head_training(HeadTrainer, model, split, tmp_path / "parts")
        trainer.total_steps = steps
        trainer.run()
    assert trainer.part_count > 1
    torch.testing.assert_close(model.output.weight, expected, atol=1e-4, rtol=0)


def test_mixed_sizes_take_one_pass_and_no_token_copies_the_cache(model_and_split):
    model, split = model_and_split
    passes = []
    model.chat.decoder.register_forward_hook(lambda *_: passes.append(1))
    state = DecoderState(model, split.regions(range(12)), None, width=2)
    assert len(passes) == 1
    state.advance()
    _, _, prompt_length, head_size = state.memory[-1].shape

    def is_like_cache(tensor):
        return (
            tensor.ndim > 3 and tensor.shape[-2] >= prompt_length and tensor.shape[-1] == head_size
        )

    with LiveBytes(is_like_cache) as counter:
        for _ in range(10):
            state.advance()
    assert counter.peak == 0


@torch.no_grad()
def test_two_long_searches_of_one_batch_do_not_disturb_each_other(model_and_split):
    model, split = model_and_split
    regions = split.regions(range(3))
    alone, first, second = (DecoderState(model, regions, None, width=1) for _ in range(3))
    expected = [alone.advance() for _ in range(20)]  # for which the cache has to grow
    second.tokens += 9
    for logits in expected:
        assert torch.equal(first.advance(), logits)
        other = second.advance()
    assert not torch.equal(other, logits)
    sentences = Sentences(alone.tokens[..., None].expand(-1, -1, 20), torch.full((3, 1), 20))
    hidden = model.body(regions, ForcedCaptions.of(sentences, model.vocabulary.start, CPU))
    torch.testing.assert_close(model.classifier(hidden[19::20]), logits[:, 0], atol=1e-3, rtol=0)


def test_decoding_stops_on_a_gpu_once_all_captions_have_ended(model_and_split):
    model, split = model_and_split
    state = DecoderState(model, split.regions(range(3)), None, width=1)
    state.device, end, batch_sizes = torch.device("cuda"), model.vocabulary.end, []

    def choose(log_probs):
        batch_sizes.append(len(log_probs))
        return torch.where(torch.arange(3)[:, None] < len(batch_sizes), end, 20)

    assert roll_out(state, choose, end, 30).sentences.lengths.tolist() == [[1], [2], [3]]
    assert batch_sizes == [3, 3, 3]


def test_a_beam_of_one_breaks_ties_as_greedy_does(model_and_split):
    model, split = model_and_split
    regions, head = split.regions(range(12)), model.classifier

    def coarse(hidden):
        return head(hidden).round()

    beams = beam_search(model, regions, classifier=coarse, beam_size=1, max_steps=4)
    expected = greedy(model, regions, classifier=coarse, max_steps=4)
    assert torch.equal(beams.sentences.tokens, expected.sentences.tokens)


def test_fused_attention_is_off_only_while_a_gpu_trains():
    for device, is_fused in (("cuda", False), ("cpu", True)):
        with repeatable_attention(torch.device(device)):
            assert torch.backends.cuda.mem_efficient_sdp_enabled() == is_fused
        assert torch.backends.cuda.mem_efficient_sdp_enabled()


def test_a_model_that_takes_any_area_gets_a_megapixel_and_its_export_too(counted):
    origin = FeatureStore(counted[0] / "results/image_tokens/features.h5").origin
    assert origin["image_size"] == 1024
    exported = ChatCaptioner.load(counted[0] / "results/export/pretrained-seed0", CPU).chat
    _, rows, columns = exported.text_inputs("?", (2000, 1500))["image_grid_thw"][0]
    assert 1_000_000 < 4 * rows * 4 * columns <= 1024**2


@pytest.fixture
def qwen_7b(tmp_path):
    """Its small files."""
    config = {"vocab_size": 152_064, "hidden_size": 3584, "torch_dtype": "bfloat16"}
    write_json(tmp_path / "config.json", config)
    index = {"metadata": {"total_size": 2 * WEIGHTS_7B}}
    write_json(tmp_path / "model.safetensors.index.json", index)
    return str(tmp_path)


@pytest.mark.parametrize(
    ("visible", "precision", "refusal"),
    [
        ("0", "auto", None),
        ("GPU-dd,0", "auto", None),
        ("3", "float32", None),
        ("0", "float32", "41.7 GB in 32 bits.*GPU 0 has 25.8 GB. Set precision to auto"),
        ("1", "auto", "21.9 GB in 16 bits.*GPU 1 has 21.5 GB"),
        ("GPU-cc", "auto", "in 32 bits.*GPU 2 has 34.4 GB"),  # it has no bfloat16
        (None, "auto", "GPU 1.*CUDA_VISIBLE_DEVICES"),
    ],
)
def test_the_memory_check_counts_precision_heads_and_visible_gpus(
    qwen_7b, monkeypatch, visible, precision, refusal
):
    cards = "0, GPU-aa1, 24564, 8.9\n1, GPU-bb1, 20480, 8.6\n2, GPU-cc1, 32768, 7.0\n"
    monkeypatch.setattr(chat_size, "output_of", lambda *_: cards + "3, GPU-dd1, 81920, 8.0")
    monkeypatch.setattr(chat_size, "gpu_count", lambda _: 1)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    if refusal is None:
        chat_size.require_memory(qwen_7b, "auto", precision, 4)
    else:
        with pytest.raises(CapswitchError, match=refusal):
            chat_size.require_memory(qwen_7b, "auto", precision, 4)


def test_a_model_that_is_larger_than_this_machine_is_refused(qwen_7b):
    index = {"metadata": {"total_size": 10**15}}
    write_json(Path(qwen_7b, "model.safetensors.index.json"), index)
    with pytest.raises(CapswitchError, match="this machine has"):
        chat_size.require_memory(qwen_7b, "cpu", "auto", 4)


def test_check_states_a_chat_models_memory_and_refuses_one_too_large(qwen_7b):
    params = checking.params_for(".", "vlm", [f"base={qwen_7b}", "device=cpu"])
    index = {"metadata": {"total_size": 10**15}}
    write_json(Path(qwen_7b, "model.safetensors.index.json"), index)
    inventory = Inventory()
    _check_chat_memory(params, inventory)
    assert "this machine has" in inventory.faults[0]
    assert next(inventory.need_lines()).startswith("GPU memory: about 1000")


def test_a_clusters_jobs_get_the_models_memory_too(qwen_7b):
    limits = {"local_cpus", "local_gpus", "local_scorers"}
    cluster = SimpleNamespace(global_resources=limits, is_main_process=True, non_local_exec=True)
    study = SimpleNamespace(
        sources=SimpleNamespace(images=1000, is_chat=True),
        params=SimpleNamespace(
            base=qwen_7b, single_base=qwen_7b, precision="auto", classifier_gigabytes=4
        ),
    )
    sized = Resources(cluster, study, SimpleNamespace(device="auto"))
    assert sized(8, hours=1)["mem_mb"](None) == 30_000
    assert sized(8, hours=1, uses_device=False)["mem_mb"](None) == 8000
