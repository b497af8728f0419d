"""Run a job's stage in several processes, under torchrun."""

import os
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from capswitch.core import locks
from capswitch.core.errors import CapswitchError
from capswitch.core.files import read_document
from capswitch.core.interrupts import STOP_SIGNALS, Interrupted
from capswitch.core.machine import gpu_count
from capswitch.stages.shared.task import SCRATCH, Task

# What the processes leave in the mailbox, a temporary folder.
NOTES = "notes.json"
FAULT = "fault.txt"


def run_in_processes(task: Task, count: int) -> None:
    """Run the stage in `count` processes, and pass on their messages, notes and fault."""
    with ExitStack() as stack:
        mailbox = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        environment = os.environ | _claim_gpus(task, count, stack)
        command = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
        command += ["--local-addr=127.0.0.1", f"--nproc-per-node={count}"]
        command += ["-m", "capswitch.provenance.ddp_worker", task.job.id]
        command += [str(task.out), str(mailbox), str(os.getpid())]
        # Our processes write to standard output. torchrun's messages are shown only if it fails.
        torchrun_log = stack.enter_context(tempfile.TemporaryFile("w+", errors="replace"))
        process = stack.enter_context(
            subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=torchrun_log)
        )
        received_signals: list[int] = []

        def forward_stop(number: int, _frame: object) -> None:
            received_signals.append(number)
            process.terminate()

        for number in STOP_SIGNALS:
            former_handler = signal.signal(number, forward_stop)
            stack.callback(signal.signal, number, former_handler)
        assert process.stdout
        while output := os.read(process.stdout.fileno(), 1 << 16):
            sys.stderr.write(output.decode(errors="replace"))
            sys.stderr.flush()
        status = process.wait()
        if received_signals:
            raise Interrupted
        if (mailbox / FAULT).exists():
            raise CapswitchError((mailbox / FAULT).read_text())
        if status != 0:
            torchrun_log.seek(0)
            raise CapswitchError(f"torchrun failed. Try processes: 1.\n{torchrun_log.read()}")
        task.notes.update(read_document(mailbox / NOTES, "notes"), processes=count)


def _claim_gpus(task: Task, count: int, stack: ExitStack) -> dict[str, str]:
    """Lock `count` GPUs until the stack closes, and return the variable that selects them.

    They are those that no other job of this study holds, or the first ones if too few are free.
    """
    present = gpu_count(task.context.device)
    if not present:
        return {}
    if present < count:
        raise CapswitchError(
            f"processes is {count}, and each needs a GPU, but there are {present}. Lower "
            "processes, or set device to cpu."
        )
    free: list[int] = []
    for index in range(present):
        path = SCRATCH / "locks" / f"gpu{index}"
        if len(free) < count and (lock := locks.acquire(path, wait=False)):
            stack.enter_context(lock)
            free.append(index)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",") if visible else [str(index) for index in range(present)]
    chosen = free if len(free) == count else range(count)
    return {"CUDA_VISIBLE_DEVICES": ",".join(names[index] for index in chosen)}
