"""Share a machine's GPUs among the jobs of all its studies and users.

A job holds a place on a GPU by locking a file that is named after the card. The system drops the
lock when the job ends, however it ends.
"""

import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from capswitch.core import locks
from capswitch.core.errors import CapswitchError
from capswitch.core.progress import say

_POLL_SECONDS = 0.5


class GpuClaim:
    """The places on GPUs that one job holds."""

    def __init__(self) -> None:
        self.places: dict[int, IO[str]] = {}  # a lock, by the index of its GPU
        self.seconds_waited = 0.0

    def take(self, uuids: Sequence[str], count: int = 1, jobs_per_gpu: int = 1) -> list[int]:
        """Wait for a place on `count` of these GPUs, and return their indices.

        The least busy are taken, and all at once, so two jobs never wait for each other's half.
        A job that has its places already keeps them.
        """
        if count > len(uuids):
            raise CapswitchError(
                f"processes is {count}, and each needs a GPU, but there are {len(uuids)}. Lower "
                "processes, or set device to cpu."
            )
        if len(self.places) < count and not self._try_to_take(uuids, count, jobs_per_gpu):
            say(
                "Waiting for a GPU, as other jobs of capswitch have them. To share them instead: "
                f"snakemake --resources local_gpus={len(uuids) * (jobs_per_gpu + 1)}"
            )
            started = time.monotonic()
            while not self._try_to_take(uuids, count, jobs_per_gpu):
                time.sleep(_POLL_SECONDS)
            self.seconds_waited += time.monotonic() - started
        return list(self.places)[:count]

    def release(self) -> None:
        for lock in self.places.values():
            lock.close()
        self.places = {}

    def _try_to_take(self, uuids: Sequence[str], count: int, jobs_per_gpu: int) -> bool:
        """Take all the places or none, and return which."""
        self.release()
        turn = _lock("turn", wait=True)  # one job at a time counts and chooses
        assert turn
        with turn:
            jobs = [_jobs_on(uuid) for uuid in uuids]
            chosen = sorted(range(len(uuids)), key=jobs.__getitem__)[:count]
            if jobs[chosen[-1]] >= jobs_per_gpu:
                return False
            self.places = {index: _take_place(uuids[index]) for index in sorted(chosen)}
        return True


CLAIM = GpuClaim()  # this process's


def _jobs_on(uuid: str) -> int:
    """Return how many jobs have a place on the GPU."""
    jobs = place = 0
    while _path(f"{uuid}.{place}").exists():
        if lock := _lock(f"{uuid}.{place}", wait=False):
            lock.close()
        else:
            jobs += 1
        place += 1
    return jobs


def _take_place(uuid: str) -> IO[str]:
    """Return the lock of the GPU's first free place."""
    place = 0
    while (lock := _lock(f"{uuid}.{place}", wait=False)) is None:
        place += 1
    return lock


def _path(name: str) -> Path:
    """Return the file of a lock. It is not in TMPDIR, which differs from user to user."""
    folder = Path(os.environ.get("CAPSWITCH_GPU_LOCKS") or "/tmp")
    # What SLURM has assigned is this allocation's, even a card that another has a share of.
    if "SLURM_JOB_ID" in os.environ and "CUDA_VISIBLE_DEVICES" in os.environ:
        name = f"slurm{os.environ['SLURM_JOB_ID']}-{name}"
    return folder / f"capswitch-gpu-{name}.lock"


def _lock(name: str, *, wait: bool) -> IO[str] | None:
    try:
        return locks.acquire_public(_path(name), wait=wait)
    except OSError as error:
        raise CapswitchError(
            f"Jobs share GPUs through {_path(name)}, which cannot be opened: {error.strerror}. "
            "Set CAPSWITCH_GPU_LOCKS to a folder that this machine's users can write to."
        ) from None
