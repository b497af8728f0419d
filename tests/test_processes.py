"""Several processes under torchrun."""

import json
import os
import re
import signal
import subprocess
import sys

import pytest
import torch

from capswitch.core.tensor_files import read_tensors

import ddp_worker
from helpers import tiny_split
from studies import wait_for

GPUS = torch.cuda.device_count()
on_gpus = pytest.param("cuda", min(GPUS, 2), marks=pytest.mark.skipif(not GPUS, reason="no CUDA"))


@pytest.mark.parametrize(("device", "count"), [("cpu", 2), on_gpus])
def test_several_processes_give_the_gradients_of_one(tmp_path, device, count):
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    command += ["--local-addr=127.0.0.1", f"--nproc-per-node={count}", ddp_worker.__file__]
    subprocess.run([*command, tmp_path, device], check=True)
    alone = ddp_worker.gradients(tiny_split(tmp_path))
    assert len(alone) == 8 and all(each.abs().max() > 1e-4 for each in alone.values())
    for rank in range(count):
        shared, _ = read_tensors(tmp_path / str(rank) / "gradients.safetensors", "gradients")
        torch.testing.assert_close(shared, alone, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("stage", [pytest.param("ce", marks=pytest.mark.full), "rl"])
def test_a_study_shares_its_work_and_resumes_after_a_stop(study, stage):
    job = f"{stage}/att2in-seed0"
    features = study.record("features")["made"]
    study.set({"processes": 2, "device": "cpu", f"{stage}.epochs": 12, f"{stage}.log_every": 1})
    study.run("snakemake", "--cores", "2", "--until", stage, "--forcerun", "features")
    assert study.record("features")["made"] == features
    unbroken = study.record(job)
    assert unbroken["notes"]["processes"] == study.record("features")["notes"]["processes"] == 2

    path = study.folder / ".capswitch" / "jobs" / f"{stage}-att2in-seed0.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"forced": True}))
    worker = [sys.executable, "-m", "capswitch.provenance.worker", job, os.devnull]
    process = study.start(*worker)
    wait_for(lambda: list(study.results.glob(f".unfinished/{stage}/*/*/checkpoint.*")), process)
    process.send_signal(signal.SIGTERM)
    output = process.communicate()[0]
    assert "stopped. The same command continues" in output and "Traceback" not in output
    resumed_at = int(re.search(r"resuming at step (\d+)", study.run(*worker, cold=True))[1])
    assert study.record(job)["made"] == unbroken["made"]
    assert study.curve(job)["best_step"] > resumed_at
    if stage == "rl":
        assert study.rl_changed_the_weights()
