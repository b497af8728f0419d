"""One of a job's several processes, as torchrun starts it: `ORDER FOLDER MAILBOX JOB_PID`."""

import os
import sys
import threading
import time
from pathlib import Path

from capswitch.files import write_document, write_text
from capswitch.interrupts import Interrupted
from capswitch.pipeline.job import Task
from capswitch.pipeline.launcher import FAULT, NOTES
from capswitch.pipeline.orders import Order
from capswitch.pipeline.worker import explain
from capswitch.tables import load_entry


def _end_with(job: int) -> None:
    """torchrun gives us a session of our own, so a kill of the job would leave us training."""
    try:
        while True:
            os.kill(job, 0)
            time.sleep(0.5)
    except OSError:
        os._exit(1)


def main(order_path: str, folder: str, mailbox: str, job: str) -> int:
    threading.Thread(target=_end_with, args=[int(job)], daemon=True).start()
    order, rank = Order.read(Path(order_path)), int(os.environ["RANK"])
    task = Task(order.job, order.context, Path(folder), rank=rank)
    sys.stderr = Path(os.devnull).open("w") if rank else sys.stdout  # noqa: SIM115
    try:
        load_entry(order.job.entries[0])(task)
    except (Interrupted, KeyboardInterrupt):
        return 0
    except Exception as error:
        if (known := explain(error)) is None:
            sys.stderr = sys.__stderr__
            raise
        write_text(Path(mailbox, FAULT), known)
        return 1
    if rank == 0:
        write_document(Path(mailbox, NOTES), "notes", task.notes)
    return 0


if __name__ == "__main__":
    status = main(*sys.argv[1:])
    sys.stdout.flush()
    os._exit(status)  # a process group that others have left can hang in its own clean-up
