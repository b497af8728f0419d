"""Run a study of a 7B chat model in the memory of a 24 GB card, and print each job's peak.

The model has the class and sizes of Qwen2.5-VL-7B, with random weights, so nothing is downloaded.
It needs an NVIDIA GPU of at least that size, 40 GB of the host's memory and 80 GB of disk.
"""

import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

if __name__ == "__main__":
    os.environ["HF_HUB_OFFLINE"] = "1"
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")

import torch
import transformers as hf
from PIL import Image

from capswitch.core.devices import choose_device, describe_device
from capswitch.data.scenes import write_scenes
from capswitch.provenance.execution import run_job
from capswitch.provenance.job_spec import JobSpec

from chat_models import qwen_of_7b_size
from gpu_check import on_device, planned, report

USABLE_BYTES = 23 * 2**30  # of 24 GiB, as CUDA itself takes some
PICTURE_SIZE = (1024, 1024)  # larger pictures are shrunk to this area
SETTINGS = [
    *("prompt=Say it", "vocabulary.min_count=2", "precision=auto", "tracking.enabled=false"),
    *("retriever.epochs=1", "retriever.batch_size=10", "listener.epochs=1"),
    *("chat.head_rl=true", "rl.epochs=1", "finetune.lr=[0.001]", "finetune.beta_prime=[1.0]"),
    *("decode.beam_size=1", "dial.detail=[0.5]", "rerank.listener_weight=[1.0]"),
    *("distil.enabled=true", "distil.epochs=1", "distil.share=[1.0]"),
    *("comparisons.methods=[]", "diversity.enabled=false", "evaluate.metrics=[bleu_4]"),
]


def save_model(folder, device):
    config, pictures, tokenizer, tokenizer.chat_template = qwen_of_7b_size()
    torch.manual_seed(0)
    with device:
        model = hf.AutoModelForImageTextToText.from_config(config, dtype=torch.bfloat16)
    print(f"The model has {model.num_parameters():,} weights.")
    model.generation_config = hf.GenerationConfig(
        bos_token_id=1, eos_token_id=[2, 3], pad_token_id=0
    )
    for part in (model, pictures, tokenizer):
        part.save_pretrained(folder)


def save_pictures(folder):
    write_scenes(folder, {"train": 10, "val": 6, "test": 6}, seed=0)
    for path in (folder / "images").iterdir():
        Image.open(path).resize(PICTURE_SIZE).save(path)


def main():
    device = choose_device("cuda")
    total_bytes = torch.cuda.get_device_properties(device).total_memory
    torch.cuda.set_per_process_memory_fraction(min(1.0, USABLE_BYTES / total_bytes))
    print(f"PyTorch {torch.__version__} on {describe_device(device)}.")
    with tempfile.TemporaryDirectory() as name:
        root = Path(name).resolve()
        save_model(root / "model", device)
        save_pictures(root / "photos")
        settings = [*SETTINGS, f"base={root / 'model'}", f"data.path={root / 'photos'}"]
        with planned(root / "study", settings) as (context, jobs):

            def run(job):
                with on_device(device):
                    run_job(JobSpec(job, replace(context, device="cuda")))
                return "fits"

            if not all(report(device, job, run) for job in jobs):
                sys.exit(1)


if __name__ == "__main__":
    main()
