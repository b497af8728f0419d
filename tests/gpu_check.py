"""`make test-gpu`: run every stage that computes on the GPU, and compare it with the CPU.

It needs no network, DVC or MLflow. The jobs of two small studies run in this process:

1. In float32 and without dropout, each job runs on both devices from the same inputs.
2. With `precision: auto` and dropout, each study runs on the GPU from start to end.

Then it prints the ratios of benchmarks/run.py.
"""

import gc
import io
import os
import shutil
import subprocess
import sys
import tempfile
import time
import traceback
from argparse import ArgumentParser
from contextlib import ExitStack, chdir, contextmanager, redirect_stderr
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

# Libraries read these as they are imported or started.
if __name__ == "__main__":
    os.environ["HF_HUB_OFFLINE"] = "1"
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")

import torch

from capswitch.api.workspace import preset_params
from capswitch.core import cpu_tuning
from capswitch.core.devices import choose_device, claim_gpus, describe_device, mixed_precision
from capswitch.core.errors import CapswitchError
from capswitch.core.gpu_claims import CLAIM
from capswitch.core.machine import peak_megabytes
from capswitch.pipeline.launcher import read_plan
from capswitch.provenance.execution import run_job, run_stage
from capswitch.provenance.job_spec import JobSpec
from capswitch.stages.shared.task import EMBEDDINGS, Task

from agreement import DECODES, SAMPLES, SCORES, TRAINS, TRANSFORMS, Disagreement, compare, finite
from chat_models import save_chat_model
from pretrained_models import save_random

# How far each stage may be from the CPU. A test holds these two against the registry of stages.
COMPARED = {
    **dict.fromkeys(["features", "image_tokens", "states", "aids", "export"], TRANSFORMS),
    **dict.fromkeys(["retriever", "matcher", "listener", "ce", "finetune", "distil"], TRAINS),
    **dict.fromkeys(["decode_val", "dial", "compare", "decode_test"], DECODES),
    **dict.fromkeys(["score_val", "score_test"], SCORES),
    **dict.fromkeys(["rl", "retrain", "diagnosis"], SAMPLES),
}
WITHOUT_DEVICE = {"data", "corpus", "model_features", "summary", "report"}

BENCHMARK = Path(__file__).resolve().parents[1] / "benchmarks" / "run.py"
RATIOS = [
    *("grid_att2in", "grid_transformer", "grid_vlm", "cider_reward", "scst_step"),
    *("beam_transformer", "bp_decoding", "rerank_cost"),
]
_COMMON = [
    *("data.scenes.train=40", "data.scenes.val=12", "data.scenes.test=12"),
    *("vocabulary.min_count=2", "tracking.enabled=false", "diversity.enabled=false"),
    *("retriever.epochs=2", "retriever.batch_size=10", "listener.epochs=2"),
    *("listener.batch_size=10", "finetune.lr=[0.01]", "finetune.beta_prime=[1.0]"),
    *("decode.batch_size=5", "dial.detail=[0.5]", "rerank.listener_weight=[1.0]"),
    *("contrastive.enabled=true", "contrastive.detail=[0.5]"),
]
_CAPTIONERS = [
    *("models=[att2in, updown, transformer]", "ce.epochs=2", "ce.batch_size=4", "rl.epochs=1"),
    *("decode.beam_size=3", "distil.enabled=true", "distil.epochs=1", "distil.share=[1.0]"),
    *("comparisons.methods=[cider_btw]", "comparisons.models=[att2in]"),
    "evaluate.metrics=[bleu_4, tiger]",
]
_NO_DROPOUT = [
    *("architectures.att2in.dropout=0", "architectures.updown.dropout=0"),
    "architectures.transformer.region_dropout=0",
]


def studies(folder):
    """Return each study's settings by its name, and save the random models that they name."""
    chat, clip = save_chat_model("idefics3", folder / "chat"), save_random("clip", folder / "clip")
    chat_settings = [
        *(f"base={chat}", "prompt=Say it", "decode.beam_size=1", "decode.max_steps=6"),
        *(f"features.backbone={clip}", "features.image_size=null", "comparisons.methods=[]"),
        *("evaluate.metrics=[judge]", f"evaluate.judge_model={clip}"),
    ]
    return {"captioners": _COMMON + _CAPTIONERS, "chat model": _COMMON + chat_settings}


@contextmanager
def planned(folder, settings):
    """Work in a new study. Yield its context, and its jobs in order, without the conclusions."""
    folder.mkdir()
    (folder / "params.yaml").write_text(preset_params("smoke", [*settings, "device=cpu"]))
    with chdir(folder):
        with quietly():
            plan = read_plan()
        jobs = [job for job in plan.jobs.values() if job.stage not in ("summary", "report")]
        yield plan.context, jobs


@contextmanager
def quietly():
    """Show what a job says only if it fails."""
    said = io.StringIO()
    try:
        with redirect_stderr(said):
            yield
    except Exception:
        print(said.getvalue(), file=sys.stderr)
        raise


@contextmanager
def on_device(device):
    """Run a job on the device. A CPU that stands in has plain kernels and other random draws."""
    shutil.rmtree(EMBEDDINGS, ignore_errors=True)  # or it would reuse the CPU's
    with ExitStack() as stack:
        if device.type == "cpu":
            generator = torch.default_generator
            shifted = SimpleNamespace(manual_seed=lambda seed: generator.manual_seed(seed + 1))
            stack.enter_context(mock.patch.object(torch, "default_generator", shifted))
            stack.enter_context(mock.patch.object(cpu_tuning, "ENABLED", False))
        if device.type == "cuda":
            gc.collect()  # the last job's model, which a study's own process would take with it
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
        stack.enter_context(mock.patch.object(CLAIM, "release"))  # scoring would give it away
        stack.enter_context(quietly())
        yield


def report(device, job, check):
    """Run the check, print its line with the peak memory, and return whether it passed."""
    started, passed = time.monotonic(), False
    try:
        outcome = check(job)
        passed = True
    except Disagreement as error:
        outcome = f"FAILED: {error}"
    except Exception as error:
        traceback.print_exc()
        outcome = f"FAILED: {error!r:.200}"
    is_cuda = device.type == "cuda"
    megabytes = torch.cuda.max_memory_allocated() / 1e6 if is_cuda else peak_megabytes()
    seconds = time.monotonic() - started
    print(f"  {job.id:44}{seconds:5.1f} s{megabytes:7.0f} MB  {outcome}", flush=True)
    return passed


def compare_each_job(folder, settings, device):
    """Run each job on both devices, from the CPU's inputs. Return each one's stage and success."""
    with planned(folder, [*settings, *_NO_DROPOUT, "precision=float32"]) as (context, jobs):

        def check(job):
            (out := folder / "on device" / job.id).mkdir(parents=True)
            task = Task(job, replace(context, device=device.type), out)
            with on_device(device):
                run_stage(task)
            if not task.notes.get("device", "").startswith(device.type):
                raise Disagreement(f"it did not run on {device.type}")
            return compare(job.folder, out, COMPARED[job.stage])

        outcomes = []
        for job in jobs:
            with quietly():
                run_job(JobSpec(job, context))
            if job.stage not in WITHOUT_DEVICE:
                outcomes.append((job.stage, report(device, job, check)))
        return outcomes


def run_whole_study(folder, settings, device, in_float32):
    """Run the study on the device with the default precision, until a job fails."""
    with planned(folder, [*settings, "precision=auto"]) as (context, jobs):

        def check(job):
            with on_device(device):
                run_job(JobSpec(job, replace(context, device=device.type)))
            return finite(job.folder, in_float32 / job.folder if job.stage == "ce" else None)

        return all(report(device, job, check) for job in jobs)


@torch.no_grad()
def lstm_keeps_its_precision(device):
    """Print how an LSTM computes, which no job here has. Return whether it is as `precision` says.

    cuDNN's would take TF32 for float32, which is wrong by some 1e-4, and float16 for bfloat16.
    """
    torch.manual_seed(0)
    lstm, inputs = torch.nn.LSTM(256, 256), torch.randn(8, 32, 256)
    expected, _ = lstm(inputs)
    lstm, inputs = lstm.to(device), inputs.to(device)
    with mixed_precision(device, "float32"):
        distance = float((lstm(inputs)[0].cpu() - expected).norm() / expected.norm())
    with mixed_precision(device, "auto"):
        dtype = lstm(inputs)[0].dtype
    print(
        f"\nAn LSTM differs by {distance:.0e} in float32, and precision: auto runs it in {dtype}."
    )
    return distance < 2e-5 and dtype != torch.float16


def run_benchmark(device, chat_model):
    """Print the ratios: at the real sizes, but for the chat model and a CPU that stands in."""
    name = f"cuda:{torch.cuda.current_device()}" if device.type == "cuda" else device.type
    options = [f"--device={name}", f"--chat-model={chat_model}", "--rounds=1"]
    options += ["--small", "--seconds=0.2"] if device.type == "cpu" else ["--seconds=2"]
    if device.type == "cuda":
        torch.cuda.empty_cache()
    return subprocess.run([sys.executable, BENCHMARK, *options, *RATIOS]).returncode == 0


def device_to_check(name):
    """Return the device. The CPU stands in only if it is asked for."""
    device = choose_device(name)
    if device.type == "cpu" and name != "cpu":
        raise CapswitchError(
            "PyTorch finds no GPU here, so nothing was checked. To let the CPU stand in: "
            "make test-gpu DEVICE=cpu"
        )
    return device


def check_all(device, root):
    """Run everything, and return what failed."""
    if device.type == "cuda":  # here, so that a message about waiting is seen
        device = torch.device("cuda", *claim_gpus(1, 1))
        torch.cuda.set_device(device)
    memory = "the job's on the GPU" if device.type == "cuda" else "this process's so far"
    print(f"PyTorch {torch.__version__} on {describe_device(device)}. Peak memory is {memory}.")
    outcomes, failed = [], []
    with quietly():
        settings_by_study = studies(root)
    for name, settings in settings_by_study.items():
        print(f"\n{name}, in float32, against the CPU:")
        outcomes += compare_each_job(root / name, settings, device)
        print(f"\n{name}, with precision: auto, from start to end:")
        if not run_whole_study(root / f"{name}, auto", settings, device, root / name):
            failed.append(f"{name} with precision: auto")
    failed += sorted({stage for stage, passed in outcomes if not passed})
    failed += [f"{stage} (not run)" for stage in COMPARED.keys() - dict(outcomes).keys()]
    if not lstm_keeps_its_precision(device):
        failed.append("an LSTM's precision")
    print(
        "\nThe benchmark's ratios, from one short round. docs/speed.md explains them:", flush=True
    )
    if not run_benchmark(device, root / "chat"):
        failed.append("the benchmark")
    return failed


def main(arguments=None):
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto", choices=["auto", "cuda", "mps", "cpu"])
    try:
        device = device_to_check(parser.parse_args(arguments).device)
    except CapswitchError as error:
        sys.exit(f"Error: {error}")
    with tempfile.TemporaryDirectory() as root:
        if failed := check_all(device, Path(root).resolve()):
            sys.exit(f"\nFAILED: {', '.join(failed)}.")
    where = "with the CPU standing in: no GPU was checked" if device.type == "cpu" else "on the GPU"
    print(f"\nAll {len(COMPARED)} stages passed, {where}.")


if __name__ == "__main__":
    main()
