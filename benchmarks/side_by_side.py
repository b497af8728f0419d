"""Time long commands on a shared machine, whose speed drifts. See docs/speed.md.

They take turns: one has the whole machine while the others are stopped.
"""

import subprocess
import time
from argparse import ArgumentParser
from contextlib import suppress
from signal import SIGCONT, SIGSTOP

import psutil


def signal_all(process: psutil.Popen, signal: int) -> None:
    with suppress(psutil.NoSuchProcess):
        process.send_signal(signal)
        for child in process.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                child.send_signal(signal)


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("commands", nargs="+", help="each for the shell")
    parser.add_argument("--turns", nargs="+", type=float, required=True, help="seconds for each")
    arguments = parser.parse_args()
    turns = dict(zip(arguments.commands, arguments.turns, strict=True))
    running: dict[str, psutil.Popen] = {}
    seconds = dict.fromkeys(turns, 0.0)
    while turns:
        for command, turn in list(turns.items()):
            started = time.perf_counter()
            if command not in running:
                running[command] = psutil.Popen(command, shell=True, stdin=subprocess.DEVNULL)
            signal_all(running[command], SIGCONT)
            try:
                status = running[command].wait(turn)
            except psutil.TimeoutExpired:
                signal_all(running[command], SIGSTOP)
            else:
                del turns[command]
            seconds[command] += time.perf_counter() - started
            if command not in turns:
                print(f"{seconds[command]:.0f} s, exit status {int(status)}: {command}", flush=True)


if __name__ == "__main__":
    main()
