"""The process of one job: `python -m capswitch.provenance.worker JOB LOG`.

For the job `rl/att2in-seed0`, it calls `run` in stages/rl.py.
"""

import gc
import os
import signal
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

from capswitch.core.errors import CapswitchError, explain_os_error
from capswitch.core.gpus import unusable_gpu
from capswitch.core.interrupts import Interrupted
from capswitch.core.machine import ask_for_huge_pages
from capswitch.core.plugins import plugin_fault
from capswitch.core.progress import say
from capswitch.provenance.execution import run_job
from capswitch.provenance.job_spec import JobSpec
from capswitch.provenance.staleness import components_of


class _Tee:
    """Standard error, with all but the progress bars copied to a log."""

    def __init__(self, stream: TextIO, log: Path) -> None:
        self.stream = stream
        self.log = log

    def write(self, text: str) -> int:
        if "\r" not in text:
            with suppress(OSError), self.log.open("a") as log:
                log.write(text)
        with suppress(OSError):  # a closed terminal or a full disk must not cost a checkpoint
            self.stream.write(text)
        return len(text)

    def flush(self) -> None:
        with suppress(OSError):
            self.stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


def run(spec: JobSpec) -> int:
    """Carry the job out, and return the exit status."""
    name = spec.job.id
    try:
        run_job(spec)
    except (Interrupted, KeyboardInterrupt):
        say(f"{name}: stopped. The same command continues from here.")
        return 128 + signal.SIGTERM
    except Exception as error:
        if message := user_message(error):
            say(f"Error in {name}: {message}")
        else:
            traceback.print_exc()
            for key, component in components_of(spec.job).items():
                if component.declared_at:
                    source = component.declared_at
                    say(f"{name} uses the {key}, from {source}. Check what it returns.")
        return 1
    return 0


def user_message(error: Exception) -> str | None:
    """Return a message for the user, or None for an internal error."""
    if _is_out_of_memory(error):
        return "out of memory. Lower this stage's batch_size, and run again."
    if "no kernel image is available" in str(error):
        return unusable_gpu()
    if fault := plugin_fault(error):
        return fault
    if isinstance(error, CapswitchError):
        return str(error)
    if isinstance(error, OSError) and error.errno:
        return explain_os_error(error)
    return None


def _is_out_of_memory(error: Exception) -> bool:
    # PyTorch's wordings for CUDA, MPS and the CPU.
    wordings = ("out of memory", "can't allocate memory", "not enough memory")
    return isinstance(error, MemoryError) or any(wording in str(error) for wording in wordings)


def main(job_id: str, log: str) -> int:
    """Set this process up for PyTorch, run the job, and return the exit status."""
    # Collecting as often as Python does by default adds a second to importing PyTorch.
    gc.set_threshold(100_000)
    try:
        spec = JobSpec.read(job_id)
    except CapswitchError as error:
        sys.exit(f"Error in {job_id}: {error}")
    for variable in ("OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ[variable] = str(spec.context.threads)
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # repeatable sums on CUDA
    ask_for_huge_pages()
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    sys.stderr = _Tee(sys.stderr, Path(log))
    status = run(spec)
    gc.freeze()  # a last collection would add a second to exiting
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
