"""Work in a forked process, so that this one stays as it is."""

from __future__ import annotations

import multiprocessing
import os
import signal
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection


@contextmanager
def forked(answers: Callable[[], Iterable[object]]) -> Iterator[Connection]:
    """A pipe that brings the answers, and ends early if the child fails. The child is silent.

    It is killed after the block, with whatever it has started.
    """
    reader, writer = multiprocessing.Pipe(duplex=False)
    with warnings.catch_warnings(action="ignore"):
        child = os.fork()
    if not child:
        try:
            os.setpgrp()
            reader.close()
            quiet = os.open(os.devnull, os.O_WRONLY)
            for stream in (1, 2):
                os.dup2(quiet, stream)
            for answer in answers():
                writer.send(answer)
        finally:
            os._exit(0)
    writer.close()
    try:
        yield reader
    finally:
        reader.close()
        for kill in (os.killpg, os.kill):
            with suppress(ProcessLookupError):
                kill(child, signal.SIGKILL)
        # A program that ignores SIGCHLD has no child left to wait for.
        with suppress(ChildProcessError):
            os.waitpid(child, 0)
