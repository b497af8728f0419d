"""Refusing, sharing and setting up GPUs, with PyTorch's CUDA queries and nvidia-smi mocked."""

import json
import os
import re
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest
import torch

import capswitch
from capswitch.core import devices
from capswitch.core.devices import choose_device, claim_gpus, describe_gpus, mixed_precision
from capswitch.core.errors import CapswitchError
from capswitch.core.gpu_claims import GpuClaim
from capswitch.core.gpus import has_kernels
from capswitch.core.machine import gpu_count
from capswitch.core.registry import METRICS
from capswitch.metrics.columns import Column
from capswitch.metrics.evaluation import Evaluation, System
from capswitch.provenance.torchrun import _claim_gpus
from capswitch.provenance.worker import user_message
from capswitch.stages.shared.scoring import score_and_leave_gpu

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]
TWO_CARDS = "echo 'GPU 0: a card'; echo 'GPU 1: a card'; echo 'CUDA Version: 12.4'"
without_cuda = pytest.mark.skipif(torch.cuda.is_available(), reason="this machine's GPU works")


@pytest.fixture(autouse=True)
def own_machine(tmp_path, monkeypatch):
    monkeypatch.setenv("CAPSWITCH_GPU_LOCKS", str(tmp_path))
    monkeypatch.setattr(devices, "CLAIM", GpuClaim())
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    for name in ("CUDA_VISIBLE_DEVICES", "SLURM_JOB_ID"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    def install(script):
        (tool := tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
        tool.chmod(0o755)

    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    return install


@pytest.fixture
def cards(monkeypatch):
    """Return a function that gives PyTorch cards, as capabilities by UUID."""

    def install(**by_uuid):
        uuids, capabilities = list(by_uuid), list(by_uuid.values())
        answers = {
            "is_available": lambda: True,
            "device_count": lambda: len(uuids),
            "get_arch_list": lambda: CUDA_13,
            "get_device_name": lambda _: "a card",
            "get_device_capability": lambda device: capabilities[device.index or 0],
            "get_device_properties": lambda index: SimpleNamespace(uuid=uuids[index]),
            "is_bf16_supported": lambda **_: True,
        }
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, answer)

    return install


def is_free(uuid):
    return GpuClaim()._try_to_take([uuid], 1, 1)


# An unusable GPU


@pytest.mark.parametrize(
    ("capability", "built", "runs"),
    [
        ((6, 1), CUDA_13, False),
        ((7, 0), CUDA_13, False),
        ((8, 9), CUDA_13, True),
        ((13, 0), CUDA_13, True),
        ((12, 0), ["sm_50", "sm_86", "sm_90a"], False),
        ((9, 4), ["gfx942"], True),
    ],
)
def test_a_build_runs_on_the_cards_that_cuda_promises(capability, built, runs):
    assert has_kernels(capability, built) == runs


def test_a_card_without_kernels_is_refused_with_both_remedies(cards, nvidia_smi):
    nvidia_smi(f"{TWO_CARDS}; echo 6.1")
    cards(old=(6, 1), new=(8, 6))
    for refused in (lambda: choose_device("auto"), lambda: choose_device("cuda"), describe_gpus):
        with pytest.raises(CapswitchError, match=r"(?s)pip install.*cu126.*VISIBLE.*device: cpu"):
            refused()
    assert choose_device("cuda:1").index == 1
    assert choose_device("cpu").type == "cpu"
    with pytest.raises(CapswitchError, match="no such device"):
        choose_device("cuda:2")
    late = RuntimeError("CUDA error: no kernel image is available for execution on the device")
    assert "pip install" in user_message(late)


@without_cuda
@pytest.mark.parametrize(
    ("script", "remedy"),
    [
        (TWO_CARDS, "pip install"),
        ("echo 'Failed to initialize NVML: Driver/library version mismatch'; exit 18", "Restart"),
        ("echo 'No devices were found'; exit 6", None),
    ],
)
def test_auto_takes_the_cpu_only_if_no_gpu_is_in_sight(nvidia_smi, monkeypatch, script, remedy):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    nvidia_smi(script)
    if remedy:
        with pytest.raises(CapswitchError, match=remedy):
            choose_device("auto")
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert choose_device("auto").type == "cpu"


@pytest.mark.parametrize(
    ("visible", "count"),
    [("", 0), ("-1", 0), ("NoDevFiles", 0), ("1,-1,0", 1), ("GPU-1f, GPU-2e", 2), ("0,1,2", 2)],
)
def test_gpus_are_counted_as_cuda_reads_its_variable(nvidia_smi, monkeypatch, visible, count):
    nvidia_smi(TWO_CARDS)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert gpu_count("auto") == count


@without_cuda
def test_score_stops_only_if_a_metric_would_use_the_gpu(nvidia_smi):
    nvidia_smi(TWO_CARDS)
    given = {"1": "a dog", "2": "a cat"}, {"1": ["a dog runs"], "2": ["a cat sits"]}
    assert capswitch.score(*given, metrics=["cider"])["cider"] > 0
    with pytest.raises(CapswitchError, match="--device cpu"):
        capswitch.score(*given, metrics=["cider", "judge"])
    with pytest.warns(UserWarning, match="judge is not computed"):  # for want of pictures
        assert capswitch.score(*given, metrics=["cider", "judge"], device="cpu")["cider"] > 0


def with_cards(study, script):
    (tool := study.root / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
    tool.chmod(0o755)
    study.environment["PATH"] = f"{study.root}{os.pathsep}{study.environment['PATH']}"
    study.environment.pop("CUDA_VISIBLE_DEVICES", None)


@without_cuda
def test_a_study_stops_before_any_job_that_would_want_an_unusable_gpu(study):
    with_cards(study, TWO_CARDS)
    assert "Nothing to be done" in study.run("snakemake")
    study.set({"retriever.lr": 0.001})
    with study.watching() as worked:
        said = study.run("snakemake", fails=True)
    assert re.search(r"(?s)CANNOT USE IT.*pip install.*/cu126.*device: cpu", said)
    assert not worked and (study.results / "summary.csv").exists()
    study.set({"device": "cpu"})
    assert "CANNOT" not in study.run("snakemake", "--until", "retriever")


# Sharing


def test_jobs_spread_over_the_gpus_and_surplus_ones_too():
    claims = [GpuClaim() for _ in range(5)]
    assert [claim.take(["a", "b"], 1, 2) for claim in claims[:4]] == [[0], [1], [0], [1]]
    assert not claims[4]._try_to_take(["a", "b"], 1, 2)
    claims[0].release()
    assert not is_free("a")  # its second job still counts for one that will not share
    assert claims[4].take(["b", "a"], 1, 2) == claims[4].take(["b", "a"], 1, 2) == [1]


def test_a_job_waits_for_all_its_gpus_and_holds_none_until_a_kill_frees_them(tmp_path, capsys):
    holder = (
        "import os; from capswitch.core.gpu_claims import CLAIM; os.umask(0o077); "
        "print(CLAIM.take(['b']), flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", holder], **pipes) as other_study:
        assert other_study.stdout.readline() == b"[0]\n"
        assert all(path.stat().st_mode & 0o004 for path in tmp_path.glob("*.lock"))
        claim = GpuClaim()
        job = threading.Thread(target=claim.take, args=(["a", "b"], 2), daemon=True)
        job.start()
        while "Waiting for a GPU" not in capsys.readouterr().err:
            assert job.is_alive()
        assert is_free("a")
        other_study.kill()
    job.join(60)
    assert list(claim.places) == [0, 1] and claim.seconds_waited > 0


def test_what_slurm_has_assigned_is_shared_within_its_allocation_only(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    (claim := GpuClaim()).take(["a"])
    assert claim.places and not is_free("a")
    monkeypatch.setenv("SLURM_JOB_ID", "8")
    assert is_free("a")


def test_several_processes_get_free_gpus_by_the_users_own_names(cards, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-c,GPU-a,GPU-b")
    cards(c=(8, 6), a=(8, 6), b=(8, 6))
    (other := GpuClaim()).take(["a"])
    context = SimpleNamespace(device="auto", jobs_per_gpu=1)
    assert _claim_gpus(context, 2) == {"CUDA_VISIBLE_DEVICES": "GPU-c,GPU-b"}
    assert other.places and not is_free("b")
    with pytest.raises(CapswitchError, match="processes is 4"):
        _claim_gpus(context, 4)


def test_a_missing_folder_for_the_locks_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("CAPSWITCH_GPU_LOCKS", str(tmp_path / "absent"))
    with pytest.raises(CapswitchError, match=r"absent.*CAPSWITCH_GPU_LOCKS"):
        GpuClaim().take(["a"])


def test_the_gpu_is_free_while_java_scores_and_columns_keep_their_order(cards, split, monkeypatch):
    def watching(name):
        return lambda *_: [{name: Column.mean([float(is_free("a"))], "", scale=1)}]

    cards(a=(8, 6))
    claim_gpus(1, 1)
    monkeypatch.setattr(type(METRICS), "load", lambda _, name: watching(name))
    monkeypatch.setattr("capswitch.metrics.scoring.obstacle", lambda *_: None)
    metrics = ["cider", "meteor", "judge", "spice"]
    params = SimpleNamespace(evaluate=SimpleNamespace(metrics=metrics), curve_metrics=None)
    scored = score_and_leave_gpu(params, Evaluation(split.examples), {"a": System(["a"], ["a"])})
    was_free = [(name, column.value) for name, column in scored.columns["a"].items()]
    assert was_free == [("cider", 0), ("meteor", 1), ("judge", 0), ("spice", 1)]


def test_snakemake_keeps_no_gpu_for_java_and_tells_jobs_when_to_share(study):
    with_cards(study, TWO_CARDS)
    study.set({"evaluate.metrics": ["meteor"], "rl.lr": 0.5, "vocabulary.min_count": 3})
    said = study.run("snakemake", "--dry-run")
    for rule, gpus in {"rl": 1, "score_val": 1, "score_test": 0}.items():
        resources = re.search(rf"(?s)rule {rule}:.*?resources: (.*?)\n", said)[1]
        assert f"local_gpus={gpus}, local_scorers={1 - gpus}" in resources
    study.run("snakemake", "--until", "corpus", "--resources", "local_gpus=4")
    spec = json.loads((study.folder / ".capswitch" / "jobs" / "corpus.json").read_text())
    assert spec["context"]["jobs_per_gpu"] == 2


# Precision


def test_float32_is_not_tf32_and_no_lstm_trains_through_cudnn(cards):
    cards(a=(8, 6))
    device = choose_device("auto")
    assert not torch.backends.cudnn.allow_tf32
    for precision, is_pretrained, uses_cudnn in [
        ("auto", False, False),
        ("auto", True, True),
        ("float32", False, True),
    ]:
        with mixed_precision(device, precision, cpu_too=is_pretrained):
            assert torch.backends.cudnn.enabled == uses_cudnn
            assert torch.is_autocast_enabled("cuda") == (precision == "auto")
        assert torch.backends.cudnn.enabled
