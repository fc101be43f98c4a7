"""Finds a C compiler, and runs it."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import platform
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from fluidrl.errors import CompileError

C_FOLDER = Path(__file__).parent / "c"
# No -ffast-math: NaN and infinity must behave.
_FLAGS = ("-shared", "-fPIC", "-w", "-fno-math-errno", "-fno-trapping-math", "-fwrapv")


def find_compiler(may_be_extra: bool = True) -> list[str]:
    """`CC`, or else the system's, or else that of the `compiler` extra."""
    named = shlex.split(os.environ.get("CC", ""))
    for command in [named] if named else [["cc"], ["gcc"], ["clang"]]:
        if path := shutil.which(command[0]):
            return [path, *command[1:]]
    if may_be_extra and not named and (zig := importlib.util.find_spec("ziglang")) and zig.origin:
        return [str(Path(zig.origin).with_name("zig")), "cc"]
    tried = f"CC is {named[0]!r}" if named else "looked for cc, gcc and clang"
    raise CompileError(
        f"No C compiler was found ({tried}). Install gcc or clang, or the `compiler` extra: "
        "pip install 'fluidrl[compiler]'."
    )


def common_flags() -> list[str]:
    if (chosen := os.environ.get("FLUIDRL_CFLAGS")) is not None:
        return [*_FLAGS, *shlex.split(chosen)]
    if platform.machine().lower() in ("x86_64", "amd64"):
        return [*_FLAGS, "-march=native", "-mprefer-vector-width=512"]
    return list(_FLAGS)


class Compilation:
    """A compiler at work on `text`. Zig keeps the libraries that it links with under `cache`."""

    def __init__(self, command: Sequence[str], text: str, cache: Path) -> None:
        self.text, self._compiler = text, command[0]
        self._folder = Path(tempfile.mkdtemp(prefix="fluidrl-"))
        zig = {"ZIG_GLOBAL_CACHE_DIR": str(cache / "zig"), "ZIG_LOCAL_CACHE_DIR": str(self._folder)}
        try:
            (self._folder / "source.c").write_text(text)
            with open(self._folder / "messages", "wb") as messages:
                # A session of its own, so that Ctrl-C reaches the trainer, which saves.
                self._process = subprocess.Popen(
                    [*command, "-I", C_FOLDER, "source.c", "-o", "library.so", "-lm"],
                    cwd=self._folder,
                    env={**zig, **os.environ, "TMPDIR": str(self._folder)},
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=messages,
                    start_new_session=True,
                )
        except BaseException:
            shutil.rmtree(self._folder, ignore_errors=True)
            raise

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def library(self) -> bytes:
        if self._process.wait():
            messages = (self._folder / "messages").read_text(errors="replace")
            lines = messages.splitlines() or ["no message"]
            cause = next((line for line in lines if "error" in line), lines[-1])
            raise CompileError(f"The C compiler {self._compiler} failed: {cause.strip()}")
        return (self._folder / "library.so").read_bytes()

    def close(self) -> None:
        if self.is_running:
            # With the processes that it has started.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        shutil.rmtree(self._folder, ignore_errors=True)
