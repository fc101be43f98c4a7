"""`fluid.io`: checkpoints in the old formats, and exports in today's."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from fluidrl.errors import BuildError, StorageError
from fluidrl.graph.plan import Plan
from fluidrl.legacy.checkpoints import transfer
from fluidrl.legacy.checkpoints.entries import persistable_entries, weight_entries
from fluidrl.legacy.checkpoints.transfer import Contents, as_program
from fluidrl.legacy.fluid.core import global_scope
from fluidrl.legacy.fluid.exported import ExportedProgram
from fluidrl.legacy.fluid.framework import Parameter
from fluidrl.legacy.fluid.weights import Weight, require_in_scope
from fluidrl.legacy.unsupported import unsupported, unsupported_names

Folder = str | os.PathLike[str]
Predicate = Callable[[Any], bool]


def is_parameter(var: Any) -> bool:
    return isinstance(var, Parameter)


def is_persistable(var: Any) -> bool:
    return isinstance(var, Weight)


def get_program_parameter(program: Any) -> list[Any]:
    return as_program(program).all_parameters()


def _chosen(main_program: Any, vars: Iterable[Any] | None, predicate: Predicate | None) -> Contents:
    program = as_program(main_program)
    chosen = list(
        filter(predicate or is_persistable, program.list_vars()) if vars is None else vars
    )
    if others := [var for var in chosen if not is_persistable(var)]:
        raise StorageError(f"Only weights and global variables are stored, not {others[0]!r}.")
    require_in_scope(chosen, global_scope())
    return Contents(program, weight_entries(chosen))


def _persistables(main_program: Any) -> Contents:
    program = as_program(main_program)
    require_in_scope(program.parameters(), global_scope())
    return Contents(program, persistable_entries(program))


def _folder(dirname: Folder | None) -> Path:
    if dirname is None:
        raise unsupported("dirname=None", "Name a folder, or use get_weights and set_weights.")
    return Path(dirname)


def _save(contents: Contents, dirname: Folder, filename: str | None) -> None:
    folder = _folder(dirname)
    transfer.write(contents.as_file(folder / filename) if filename else contents.as_folder(folder))


def _load(contents: Contents, dirname: Folder, filename: str | None) -> None:
    folder = _folder(dirname)
    transfer.load(
        contents.match_file(folder / filename) if filename else contents.match_folder(folder)
    )


def save_vars(
    executor: Any,
    dirname: Folder,
    main_program: Any = None,
    vars: Iterable[Any] | None = None,
    predicate: Predicate | None = None,
    filename: str | None = None,
) -> None:
    _save(_chosen(main_program, vars, predicate), dirname, filename)


def load_vars(
    executor: Any,
    dirname: Folder,
    main_program: Any = None,
    vars: Iterable[Any] | None = None,
    predicate: Predicate | None = None,
    filename: str | None = None,
) -> None:
    _load(_chosen(main_program, vars, predicate), dirname, filename)


def save_params(
    executor: Any, dirname: Folder, main_program: Any = None, filename: str | None = None
) -> None:
    _save(_chosen(main_program, None, is_parameter), dirname, filename)


def load_params(
    executor: Any, dirname: Folder, main_program: Any = None, filename: str | None = None
) -> None:
    _load(_chosen(main_program, None, is_parameter), dirname, filename)


def save_persistables(
    executor: Any, dirname: Folder, main_program: Any = None, filename: str | None = None
) -> None:
    _save(_persistables(main_program), dirname, filename)


def load_persistables(
    executor: Any, dirname: Folder, main_program: Any = None, filename: str | None = None
) -> None:
    _load(_persistables(main_program), dirname, filename)


def _export_folder(dirname: Folder, model_filename: str | None) -> Path:
    """Models that shared a folder under different file names each get a folder of that name."""
    return _folder(dirname) / os.path.basename(model_filename or "")


def save_inference_model(
    dirname: Folder,
    feeded_var_names: str | Sequence[str],
    target_vars: Any,
    executor: Any,
    main_program: Any = None,
    model_filename: str | None = None,
    params_filename: str | None = None,
    export_for_deployment: bool = True,
    program_only: bool = False,
) -> list[str]:
    """Write a Paddle 3 model, which `load_inference_model` and `fluidrl.load_policy` open."""
    from fluidrl.deploy import export_program

    if program_only:
        raise unsupported("save_inference_model(program_only=True)", "Leave it out.")
    names = [feeded_var_names] if isinstance(feeded_var_names, str) else list(feeded_var_names)
    targets = list(target_vars) if isinstance(target_vars, list | tuple) else [target_vars]
    program = as_program(main_program).clone(for_test=True)
    require_in_scope(program.parameters(), global_scope())
    plan = Plan(program, targets)
    if unknown := [name for name in names if name not in program.feeds]:
        raise BuildError(f"{unknown[0]!r} is not among the data layers {list(program.feeds)}.")
    if missing := [feed.name for feed in plan.feeds if feed.name not in names]:
        raise BuildError(f"target_vars depend on {missing[0]!r}, which feeded_var_names lacks.")
    folder = _export_folder(dirname, model_filename)
    export_program(program, targets, folder, origin={"feed_names": names})
    return [fetch.name for fetch in plan.fetches]


def load_inference_model(
    dirname: Folder,
    executor: Any,
    model_filename: str | None = None,
    params_filename: str | None = None,
) -> list[Any]:
    """Returns a program for `Executor.run`, the names to feed, and the targets to fetch."""
    folder = _export_folder(dirname, model_filename)
    if folder.is_file() or (folder / "__model__").is_file():
        raise unsupported(
            "An inference model written by Paddle 1.x",
            "Build its program, and read the weights beside it with fluid.io.load_params.",
        )
    program = ExportedProgram(folder)
    return [program, program.feed_names, program.targets]


__getattr__ = unsupported_names(
    __name__,
    {
        **dict.fromkeys(
            ("save", "load", "load_program_state", "set_program_state"),
            "Its files are pickles, which fluidrl never opens. Use save_persistables and "
            "load_persistables.",
        ),
        **dict.fromkeys(("DataLoader", "PyReader"), "Use layers.create_py_reader_by_data."),
    },
)
