"""How the user's own code and settings reach the processes that Ray starts."""

from __future__ import annotations

import os
import shutil
import site
import sys
import sysconfig
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Surroundings:
    """What a worker takes over from the process that asked for it."""

    variables: dict[str, str] = field(default_factory=dict)
    path: list[str] = field(default_factory=list)
    folder: str | None = None

    @classmethod
    def here(cls, same_machine: bool) -> Surroundings:
        variables = {k: v for k, v in os.environ.items() if k == "FLUIDRL_BACKEND"}
        path = [os.path.abspath(entry) for entry in sys.path]
        if not same_machine:
            return cls(variables, path)
        # A local Ray has a private home, but the compile cache is in the real one.
        return cls(variables | {"HOME": os.path.expanduser("~")}, path, os.getcwd())

    def enter(self) -> None:
        os.environ.update(self.variables)
        if self.folder is None:
            sys.path += [entry for entry in self.path if entry not in sys.path]
        else:
            sys.path[:0] = self.path
            with suppress(OSError):
                os.chdir(self.folder)


def stage_user_code(target: Path, files: Iterable[str] = ()) -> None:
    """Copy into `target` each imported module that is not installed, and the relative `files`."""
    libraries = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib")]
    libraries += [*site.getsitepackages(), site.getusersitepackages()]
    installed = [Path(folder).resolve() for folder in libraries]
    target.mkdir()
    for name, module in sorted(sys.modules.copy().items()):
        # Not getattr: lazy modules load themselves when asked for anything.
        spec = getattr(module, "__dict__", {}).get("__spec__")
        if spec is None or not spec.has_location or spec.name != name:
            continue
        source, parts = Path(spec.origin).resolve(), name.split(".")
        if parts[0] == "fluidrl" or any(map(source.is_relative_to, installed)):
            continue
        if spec.submodule_search_locations is None:
            _copy(source, target.joinpath(*parts[:-1], Path(spec.origin).name))
        else:
            _copy(source.parent, target.joinpath(*parts))
    for file in files:
        _copy(Path(file), target / file)


def _copy(source: Path, target: Path) -> None:
    if target.exists() or not source.exists():
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        hidden = shutil.ignore_patterns("__pycache__", ".*")
        shutil.copytree(source, target, ignore=hidden, ignore_dangling_symlinks=True)
    else:
        shutil.copy(source, target)
