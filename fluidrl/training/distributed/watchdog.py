"""Ends the processes of a private Ray and removes its folder, however the program ends.

Ray's agents outlive a program that is killed, and its workers outlast `ray.shutdown()`. This file
runs as a script, `watchdog.py PROGRAM_PID FOLDER`, until its input closes or has something to read.
"""

from __future__ import annotations

import os
import select
import shutil
import sys
from contextlib import suppress

import psutil

_SECONDS_BETWEEN_LOOKS = 0.5


def ray_processes(program: psutil.Process, folder: str) -> set[psutil.Process]:
    """The program's children that were told to work in `folder`, and their descendants."""
    descendants = program.children(recursive=True)
    found: dict[int, psutil.Process] = {}
    # Parents are listed before their children.
    for process in descendants:
        with suppress(psutil.Error):
            parent = process.ppid()
            if parent in found or (parent == program.pid and folder in " ".join(process.cmdline())):
                found[process.pid] = process
    found.pop(os.getpid(), None)
    return set(found.values())


def watch(program: psutil.Process, folder: str) -> None:
    seen: set[psutil.Process] = set()
    while os.getppid() == program.pid:
        with suppress(psutil.Error):
            seen |= ray_processes(program, folder)
        if select.select([sys.stdin], [], [], _SECONDS_BETWEEN_LOOKS)[0]:
            break
    for process in seen:
        # psutil refuses if the id has passed to another process.
        with suppress(psutil.Error):
            process.kill()
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    watch(psutil.Process(int(sys.argv[1])), sys.argv[2])
