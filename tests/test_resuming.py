"""Kills, signals, full disks and damaged files lose nothing that was complete."""

import os
import random
import resource
import shutil
import signal
import time

import pytest

from capswitch.core import locks
from capswitch.core.errors import CapswitchError
from capswitch.pipeline.launcher import read_plan
from capswitch.provenance import worker
from capswitch.provenance.job_spec import JobSpec

from studies import STAGES, differing, wait_for

# Every stage, then more of those that save as they go.
KILLED = [*STAGES, *["features", "ce", "rl"] * 2, "ce"]
SAVED_STATE = {
    "features": "*.parts/*.h5",
    **dict.fromkeys(("retriever", "ce", "rl"), "checkpoint.safetensors"),
}
RL = "rl/att2in-seed0"


def unfinished(study, stage, pattern="*-*"):
    try:
        return list((study.results / ".unfinished" / stage).rglob(pattern))
    except FileNotFoundError:
        return []


def assert_same_results(study, finished):
    assert differing(study.outputs(), finished.outputs()) == []
    assert study.rl_changed_the_weights()
    # Weights that were kept before the stop would show nothing about resuming.
    curve = study.curve(RL)
    assert curve["best_step"] == curve["points"][-1]["step"]


def stop_midway(study, stage, how, delay=0.0):
    """Run a stage afresh, and signal all its processes once it has something to lose."""
    shutil.rmtree(study.results / stage)
    study.set({"save_every_seconds": 0})
    process = study.start("snakemake")

    def begun():
        saved = unfinished(study, stage, SAVED_STATE.get(stage, "?" * 16 + "-*"))
        return saved or any((study.results / stage).rglob("record.json"))

    wait_for(begun, process)
    time.sleep(delay)
    os.killpg(process.pid, how)
    output = process.communicate()[0]
    assert process.returncode != 0
    return output


@pytest.mark.trials(5)
def test_after_a_kill_the_same_command_reaches_the_same_weights(finished, study, trial):
    stage = KILLED[trial]
    seconds = study.record(min((study.results / stage).rglob("record.json")).parent)["notes"][
        "seconds"
    ]
    # From the first save, or else from the job's start.
    # The limit is for a job that was timed on a busy machine, or the kill could come too late.
    usual = min(0.7 * seconds, 0.3)
    window = {"features": 0.05, "retriever": 0.2, "ce": 0.6, "rl": 0.4}.get(stage, usual)
    delay = random.Random(trial).uniform(0, window)
    stop_midway(study, stage, signal.SIGKILL, delay)
    saved = stage in SAVED_STATE and unfinished(study, stage, SAVED_STATE[stage])
    print(stage, f"{delay:.3f} s", [path.name for path in unfinished(study, stage, "*.*")])
    done = unfinished(study, stage, ".done") or unfinished(study, stage, "features.h5")
    output = study.run("snakemake")
    assert not saved or "esuming" in output or done
    assert_same_results(study, finished)


def test_after_sigterm_dvc_repro_resumes_too(finished, study):
    output = stop_midway(study, "ce", signal.SIGTERM)
    assert "The same command continues" in output
    assert "resuming at step" in study.run("dvc", "repro")
    assert_same_results(study, finished)


def test_a_damaged_checkpoint_is_an_error_and_that_of_other_parameters_is_left_alone(
    finished, study
):
    stop_midway(study, "rl", signal.SIGTERM)
    (checkpoint,) = unfinished(study, "rl", SAVED_STATE["rl"])
    checkpoint.write_bytes(checkpoint.read_bytes()[:5000])
    output = study.run("snakemake", fails=True)
    assert f"{checkpoint.relative_to(study.folder)} is damaged" in output
    assert "delete it" in output
    assert study.record("ce/att2in-seed0") == finished.record("ce/att2in-seed0")
    study.set({"rl.lr": 0.002})
    assert "resuming" not in study.run("snakemake", "--until", "rl")


def test_truncated_weights_are_an_error_and_never_silently_retrained(inside):
    weights = inside.results / RL / "weights.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1])
    with pytest.raises(CapswitchError, match=r"weights\.safetensors is damaged.*Restore"):
        read_plan()


@pytest.mark.parametrize("stage", [pytest.param("features", marks=pytest.mark.full), "ce"])
def test_a_full_disk_is_a_clear_error_and_keeps_the_finished_work(finished, study, stage):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    output = study.run(
        "snakemake", "--forcerun", stage, fails=True, cold=True, preexec_fn=limit_files
    )
    assert f"Error in {stage}" in output
    assert "no room on the disk" in output
    with study.watching() as worked:
        study.run("snakemake")
    assert worked == {"summary"}
    assert_same_results(study, finished)


def test_out_of_memory_and_a_missing_start_are_failures(inside, monkeypatch, capsys):
    import torch

    plan = read_plan()
    spec = JobSpec(plan.jobs[RL], plan.context, forced=True)
    before = inside.record(RL)
    with monkeypatch.context() as patch:
        patch.setattr(torch.autograd, "grad", lambda *_, **__: torch.empty(2**58))
        assert worker.run(spec) == 1
    assert "out of memory. Lower this stage's batch_size" in capsys.readouterr().err
    (inside.results / "ce" / "att2in-seed0" / "weights.safetensors").unlink()
    assert worker.run(spec) == 1
    assert "weights.safetensors does not exist" in capsys.readouterr().err
    assert inside.record(RL) == before


def test_two_runs_cannot_share_a_folder(study):
    study.set({"decode.beam_size": 3})
    with locks.acquire(study.folder / ".capswitch" / "locks" / "workflow", wait=False):
        assert "another run is working" in study.run("snakemake", fails=True)
    assert (study.results / "summary.csv").exists()
