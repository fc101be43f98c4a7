"""Runs a command in a network namespace that has only loopback, so Ray can reach no other host.

As a script, this is what runs first inside the namespace: `ray_support.py COMMAND...`.
"""

import fcntl
import importlib.util
import os
import socket
import struct
import subprocess
import sys
from functools import cache

_SET_INTERFACE_FLAGS, _UP = 0x8914, 1


@cache
def isolation():
    """The words to put before a command, or None where no namespace can be made."""
    for flags in ("-n", "-rn"):
        words = ["unshare", flags, sys.executable, __file__]
        try:
            if subprocess.run([*words, "true"], capture_output=True).returncode == 0:
                return words
        except FileNotFoundError:
            break
    return None


def run_isolated(*command, cwd, seconds=600):
    """Run `python COMMAND...` in a namespace of its own, or skip the test."""
    import pytest

    if importlib.util.find_spec("ray") is None:
        pytest.skip("needs the ray extra")
    if isolation() is None:
        pytest.skip("Ray is tested only inside a network namespace, and none can be made here")
    words = [*isolation(), sys.executable, *map(str, command)]
    return subprocess.run(words, cwd=cwd, capture_output=True, text=True, timeout=seconds)


if __name__ == "__main__":
    with socket.socket() as control:
        fcntl.ioctl(control, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    os.execvp(sys.argv[1], sys.argv[1:])
