"""Run a job's stage in several processes, under torchrun."""

import os
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from capswitch.core.errors import CapswitchError
from capswitch.core.files import read_document
from capswitch.core.interrupts import STOP_SIGNALS, Interrupted
from capswitch.core.machine import visible_gpus
from capswitch.stages.shared.task import Context, Task

# What the processes leave in the mailbox, a temporary folder.
NOTES = "notes.json"
FAULT = "fault.txt"


def run_in_processes(task: Task, count: int) -> None:
    """Run the stage in `count` processes, and pass on their messages, notes and fault."""
    with ExitStack() as stack:
        mailbox = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        environment = os.environ | _claim_gpus(task.context, count)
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


def _claim_gpus(context: Context, count: int) -> dict[str, str]:
    """Wait for `count` GPUs, if the job uses any, and return the variable that selects them."""
    from capswitch.core.devices import choose_device, claim_gpus

    kind = choose_device(context.device).type
    if kind == "cpu":
        return {}
    if kind == "mps":
        raise CapswitchError(
            f"processes is {count}, and each needs a GPU, but a Mac has one. Lower processes, or "
            "set device to cpu."
        )
    indices = claim_gpus(count, context.jobs_per_gpu)
    visible = visible_gpus()
    names = (visible[index] if visible else str(index) for index in indices)
    return {"CUDA_VISIBLE_DEVICES": ",".join(names)}
