"""Several processes under torchrun."""

import json
import os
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


def test_a_study_shares_its_work_and_resumes_after_a_stop(study):
    features = study.record("features")["made"]
    study.set({"processes": 2, "device": "cpu", "ce.epochs": 12, "ce.log_every": 1})
    study.run("snakemake", "--cores", "2", "--until", "ce", "--forcerun", "features")
    assert study.record("features")["made"] == features
    whole = study.record("ce/att2in-seed0")
    assert whole["notes"]["processes"] == study.record("features")["notes"]["processes"] == 2

    path = study.folder / ".capswitch" / "jobs" / "ce-att2in-seed0.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"forced": True}))
    job = [sys.executable, "-m", "capswitch.provenance.worker", "ce/att2in-seed0", os.devnull]
    process = study.start(*job)
    wait_for(lambda: list(study.results.glob(".unfinished/ce/*/*/checkpoint.*")), process)
    process.send_signal(signal.SIGTERM)
    said = process.communicate()[0]
    assert "stopped. The same command continues" in said and "Traceback" not in said
    assert "resuming at step" in study.run(*job, cold=True)
    assert study.record("ce/att2in-seed0")["made"] == whole["made"]
