"""The meta device stands in for a GPU: it is not the host, and it holds no values to read."""

from dataclasses import replace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from capswitch.core.devices import choose_device, mixed_precision
from capswitch.core.errors import CapswitchError
from capswitch.core.registry import OBJECTIVES, SAMPLERS
from capswitch.data.features.backbone import PixelBackbone
from capswitch.decoding.beam import beam_search
from capswitch.decoding.sampling import greedy, sample
from capswitch.metrics.trained import TrainedRetriever
from capswitch.models.matching.retriever import Retriever
from capswitch.switch.finetune import Grid
from capswitch.switch.losses import grid_cells
from capswitch.training.objective import Setup
from capswitch.training.objectives.contrastive import Contrastive
from capswitch.training.objectives.cross_entropy import CrossEntropy
from capswitch.training.objectives.exploration import CountBonus, Entropy
from capswitch.training.objectives.partial_off_policy import PartialOffPolicy
from capswitch.training.objectives.self_critical import SelfCritical

from helpers import (
    CPU,
    FEATURE_SIZE,
    MODELS,
    batches_of,
    same_weights,
    tiny_listener,
    tiny_model,
    tiny_setup,
    tiny_split,
    trainer,
)

SHORT = Setup({"max_steps": 3})
META = torch.device("meta")
CELLS = grid_cells(["sft", "wft"], {"lr": [0.01], "beta_prime": [1.0]})
every_architecture = pytest.mark.parametrize("architecture", MODELS)
has_accelerator = torch.cuda.is_available() or torch.backends.mps.is_available()
accelerated = pytest.mark.skipif(not has_accelerator, reason="no CUDA or MPS device")


class Accelerator(TorchDispatchMode):
    """Refuses to mix devices, and counts copies to the host. Reading a scalar fails on its own."""

    host_copies = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        assert len({each.device for each in tensors if each.ndim}) <= 1, (
            f"{operation} mixes devices"
        )
        copying = operation is torch.ops.aten._to_copy.default
        if copying and args[0].is_meta and kwargs.get("device") == CPU:
            self.host_copies += 1
            return torch.ones(args[0].shape, dtype=args[0].dtype)
        return operation(*args, **kwargs)


@pytest.fixture
def far(tmp_path):
    return tiny_split(tmp_path, META)


def test_the_stand_in_catches_the_faults_that_it_is_for():
    with Accelerator() as device:
        there = torch.ones(3, device=META)
        with pytest.raises(AssertionError, match="mixes devices"):
            there.index_select(0, torch.arange(2))
        with pytest.raises(RuntimeError):
            bool(there.any())
        there.cpu()
    assert device.host_copies == 1


@every_architecture
@pytest.mark.parametrize(
    ("objective", "host_copies"),
    [
        (CrossEntropy(label_smoothing=0.1, sampling_increase=0.1, sampling_every=1), 0),
        # The samples' lengths, once a step, so that padding is never computed.
        (SelfCritical(max_steps=3), 1),
        (SelfCritical(max_steps=3, baseline="leave_one_out"), 1),
        (PartialOffPolicy(SHORT, epsilon=0.6, weights="truncated", advantage="greedy"), 1),
        (Entropy(SHORT), 1),
        (CountBonus(SHORT), 1),
    ],
)
def test_a_training_step_stays_on_its_device(far, tmp_path, architecture, objective, host_copies):
    run = trainer(tiny_model(far, architecture), objective, far, tmp_path)
    run.state.progress.step = 5
    objective.prepare(run.model, run.batches)
    with Accelerator() as device:
        run.take_step()
    assert device.host_copies == host_copies


@pytest.mark.parametrize("method", ["joint_ce", "cider_btw", "nli", "disc_cap"])
def test_a_comparisons_steps_stay_on_their_device(far, tmp_path, method):
    setup = tiny_setup(tiny_split(tmp_path / "near"), tmp_path / "aids")
    setup = replace(setup, device=far.device)
    own = {"alpha_r": 0.4} if method == "cider_btw" else {}
    second = OBJECTIVES.load(method)(setup, **own)
    first = [getattr(second, name)() for name in getattr(second, "PRETRAINING", ())[:1]]
    for objective in (*first, second):
        run = trainer(tiny_model(far), objective, far, tmp_path)
        objective.prepare(run.model, run.batches)
        with Accelerator() as device:
            run.take_step()
        assert device.host_copies <= 3  # the lengths, for each model that reads the samples


@every_architecture
def test_decoding_and_fine_tuning_never_wait_for_the_host(far, architecture):
    model = tiny_model(far, architecture)
    with Accelerator() as device:
        regions = far.regions(range(3))
        assert beam_search(model, regions, max_steps=3, ban_bad_endings=True).log_probs.is_meta
        assert greedy(model, regions, max_steps=3).log_probs.is_meta
        assert sample(model, regions, 2, max_steps=3).log_probs.is_meta
        for name in SAMPLERS:
            assert SAMPLERS.load(name)(model, regions, 2, max_steps=3).log_probs.is_meta
        Grid(model, CELLS, noisy=True).take_step(batches_of(far)[0])
    assert device.host_copies == 0


def test_features_and_retrieval_stay_on_their_device(far, tmp_path):
    retriever = Retriever(far.vocabulary, FEATURE_SIZE, 8, 0.1).to(META)
    run = trainer(retriever, Contrastive(temperature=0.1), far, tmp_path)
    with Accelerator() as device:
        assert PixelBackbone("pixels", 8, 2, META, "auto")([torch.ones(3, 8, 8).numpy()]).is_meta
        run.take_step()
        trained = TrainedRetriever(retriever, far.store, META)
        trained.embed_captions(["a dog"] * len(far))
        trained.embed_images(["0", "1"])
    assert device.host_copies == 2


def test_the_listener_and_a_wide_beam_stay_on_their_device(far):
    model, listener, regions = tiny_model(far), tiny_listener(far), far.regions(range(2))
    with Accelerator() as device:
        assert beam_search(model, regions, 4, max_steps=3).log_probs.shape == (2, 4)
        assert listener.fits(regions, listener.tokenize([["a dog", "a"]] * 2, META)).is_meta
    assert device.host_copies == 0


@pytest.mark.parametrize(
    ("cuda", "mps", "chosen"), [(True, True, "cuda"), (False, True, "mps"), (False, False, "cpu")]
)
def test_auto_prefers_cuda_then_mps(monkeypatch, cuda, mps, chosen):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: int(cuda))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8, 6))
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_86"])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0" if cuda else "")
    assert choose_device("auto").type == chosen
    if not cuda:
        with pytest.raises(CapswitchError, match="no such device"):
            choose_device("cuda")


@accelerated
@every_architecture
def test_a_real_accelerator_trains_and_decodes_as_the_cpu_does(tmp_path, architecture):
    device = choose_device("auto")
    split = tiny_split(tmp_path, device)
    model = tiny_model(split, architecture)
    scores = trainer(model, CrossEntropy(), split, tmp_path / "ce", epochs=20).run().scores
    assert max(scores) > scores[0] + 100
    trainer(model, SelfCritical(), split, tmp_path / "rl", lr=1e-3).run()
    assert len(Grid(model, CELLS).train(batches_of(split))) == 2
    there = beam_search(model, split.regions(range(16)))
    here = beam_search(model.to(CPU), tiny_split(tmp_path / "cpu").regions(range(16)))
    torch.testing.assert_close(there.log_probs.cpu(), here.log_probs, atol=1e-3, rtol=0)


@accelerated
def test_a_real_accelerator_resumes_and_keeps_logits_in_float32(tmp_path):
    split = tiny_split(tmp_path, choose_device("auto"))
    first, second = tiny_model(split), tiny_model(split, seed=1)
    for model in (first, second):
        trainer(model, CrossEntropy(), split, tmp_path / "ce").run()
    assert same_weights(first.state_dict(), second.state_dict())
    with mixed_precision(split.device, "auto"):
        assert first.classifier(torch.ones(1, 16, device=split.device)).dtype == torch.float32
