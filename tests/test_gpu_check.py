"""`make test-gpu` forgets no stage, and fails when it should."""

import json
import os
import subprocess
import sys

import pytest
import torch
from safetensors.torch import save_file

from capswitch.stages import STAGES

import gpu_check
from agreement import DECODES, SAMPLES, TRAINS, TRANSFORMS, Disagreement, compare
from helpers import CHECKOUT


def test_every_stage_is_compared_or_takes_no_device():
    assert sorted([*gpu_check.COMPARED, *gpu_check.WITHOUT_DEVICE]) == sorted(STAGES)
    for stage in gpu_check.WITHOUT_DEVICE:
        source = (CHECKOUT / "src" / "capswitch" / "stages" / f"{stage}.py").read_text()
        assert "shared.inputs" not in source


def test_its_studies_have_a_job_of_every_stage(tmp_path):
    stages = set()
    for name, settings in gpu_check.studies(tmp_path).items():
        with gpu_check.planned(tmp_path / name, settings) as (_, jobs):
            stages |= {job.stage for job in jobs}
    assert stages >= gpu_check.COMPARED.keys()


def test_without_a_gpu_it_fails(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    for backend in (torch.cuda, torch.backends.mps):
        monkeypatch.setattr(backend, "is_available", lambda: False)
    with pytest.raises(SystemExit, match=r"no GPU.*DEVICE=cpu"):
        gpu_check.main([])


@pytest.mark.parametrize(
    ("fault", "limits", "message"),
    [
        ({"scale": 1.001}, TRANSFORMS, "weights.safetensors differs"),  # as TF32 would
        ({"scale": 1.1}, TRAINS, "weights.safetensors differs"),
        ({"scale": torch.nan}, SAMPLES, "not finite"),
        ({"cider": 51.0}, SAMPLES, "starts from"),
        ({"caption": "a cat"}, DECODES, "captions.json differ"),
    ],
)
def test_a_device_that_computes_wrongly_is_caught(tmp_path, fault, limits, message):
    def outputs(name, scale=1.0, cider=50.0, caption="a dog"):
        (folder := tmp_path / name).mkdir()
        save_file({"weight": scale * torch.arange(9.0)}, folder / "weights.safetensors")
        (folder / "curve.json").write_text(json.dumps({"points": [{"val_cider": cider}]}))
        (folder / "captions.json").write_text(json.dumps([caption]))
        return folder

    cpu = outputs("cpu")
    compare(cpu, outputs("rounded", scale=1 + 1e-6), limits)
    with pytest.raises(Disagreement, match=message):
        compare(cpu, outputs("wrong", **fault), limits)


@pytest.mark.full
def test_it_passes_with_the_cpu_standing_in_and_without_dvc_or_mlflow(tmp_path):
    for package in ("dvc", "mlflow"):
        (tmp_path / f"{package}.py").write_text("raise ImportError")
    environment = os.environ | {"PYTHONPATH": f"{tmp_path}{os.pathsep}{CHECKOUT / 'src'}"}
    command = [sys.executable, gpu_check.__file__, "--device", "cpu"]
    assert "no GPU was checked" in subprocess.check_output(command, env=environment, text=True)
