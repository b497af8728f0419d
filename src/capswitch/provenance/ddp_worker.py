"""One of a job's several processes, as torchrun starts it: `JOB FOLDER MAILBOX JOB_PID`."""

import os
import sys
import threading
import time
from pathlib import Path

from capswitch.core.files import write_document, write_text
from capswitch.core.interrupts import Interrupted
from capswitch.provenance.execution import run_stage
from capswitch.provenance.job_spec import JobSpec
from capswitch.provenance.torchrun import FAULT, NOTES
from capswitch.provenance.worker import user_message
from capswitch.stages.shared.task import Task


def _exit_when_gone(pid: int) -> None:
    """Wait until that process has ended, and end this one.

    torchrun gives us a session of our own, so a kill of the job would leave us training.
    """
    try:
        while True:
            os.kill(pid, 0)  # signal 0 only asks whether it is there
            time.sleep(0.5)
    except OSError:
        os._exit(1)


def main(job_id: str, folder: str, mailbox: str, job_pid: str) -> int:
    """Run the stage as one rank, leave its notes or fault in the mailbox, and return the status."""
    threading.Thread(target=_exit_when_gone, args=[int(job_pid)], daemon=True).start()
    spec = JobSpec.read(job_id)
    rank = int(os.environ["RANK"])
    task = Task(spec.job, spec.context, Path(folder), rank=rank)
    # Only the first rank's messages are shown. The job's process reads them from standard output.
    sys.stderr = Path(os.devnull).open("w") if rank else sys.stdout  # noqa: SIM115
    try:
        run_stage(task)
    except (Interrupted, KeyboardInterrupt):
        return 0
    except Exception as error:
        if (message := user_message(error)) is None:
            sys.stderr = sys.__stderr__
            raise
        write_text(Path(mailbox, FAULT), message)
        return 1
    if rank == 0:
        write_document(Path(mailbox, NOTES), "notes", task.notes)
    return 0


if __name__ == "__main__":
    status = main(*sys.argv[1:])
    sys.stdout.flush()
    os._exit(status)  # a process group that others have left can hang in its own clean-up
