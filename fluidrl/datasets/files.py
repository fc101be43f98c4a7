"""Reads a log from a dict, an .npz file or a local Minari dataset, and writes an .npz one."""

from __future__ import annotations

import json
import math
import os
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space

from fluidrl.datasets.log import KEYS, Log, flattened, key_of
from fluidrl.errors import FluidError, SettingsError, StorageError, import_extra
from fluidrl.spaces.descriptions import space_from_json, space_to_json
from fluidrl.spaces.nesting import leaves_of
from fluidrl.storage.atomic import atomic_file
from fluidrl.storage.checks import Arrays, reading
from fluidrl.storage.memory import available_memory

DataSource = str | os.PathLike[str] | Mapping[str, Any] | Log

# The member in which `write_log` states the format's version and the spaces, as JSON.
_ABOUT, _VERSION = "fluidrl", 1
# The columns as read, as checked, and in the buffer that they are drawn from.
_COPIES = 3


def located(source: str | os.PathLike[str]) -> str:
    """The absolute path of a file, of a folder, or of the Minari dataset that has this id."""
    path = Path(source).expanduser()
    shelf = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser()
    return os.path.abspath(shelf / path if not path.exists() and (shelf / path).is_dir() else path)


def read_log(source: DataSource) -> Log:
    if isinstance(source, Log):
        return source
    if isinstance(source, Mapping):
        wanted = [(str(key), part) for key, part in source.items() if key_of(str(key)) in KEYS]
        return Log("the data", dict(x for key, part in wanted for x in flattened(part, key)))
    if not isinstance(source, str | os.PathLike):
        raise SettingsError(f"data is a path or a dict of arrays, not a {type(source).__name__}.")
    path = Path(located(source))
    if not path.exists():
        raise StorageError(f"There is no file or local Minari dataset {source}.")
    try:
        return _read_minari(path) if path.is_dir() else _read_npz(path)
    except (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile, zlib.error) as error:
        if isinstance(error, FluidError):
            raise
        kind = "a Minari dataset" if path.is_dir() else "an .npz file"
        raise StorageError(f"Cannot read {path} as {kind}: {error}") from error


def require_room(size: int, what: object) -> None:
    if _COPIES * size > (available := available_memory()):
        raise StorageError(
            f"{what} needs {_COPIES * size / 1e9:,.1f} GB of memory, but {available / 1e9:,.1f} GB "
            "are available. Use fewer steps."
        )


def _read_npz(path: Path) -> Log:
    with zipfile.ZipFile(path) as archive:
        members = {x.removesuffix(".npy"): x for x in archive.namelist()}
        members = {x: member for x, member in members.items() if key_of(x) in (*KEYS, _ABOUT)}
        require_room(sum(_declared_bytes(archive, x) for x in members.values()), path)
        columns = {
            name: np.lib.format.read_array(archive.open(member), allow_pickle=False)
            for name, member in members.items()
        }
    about = columns.pop(_ABOUT, None)
    return Log(str(path), columns, None if about is None else _stated(path, about))


def _declared_bytes(archive: zipfile.ZipFile, member: str) -> int:
    npy = np.lib.format
    with archive.open(member) as file:
        is_first = npy.read_magic(file) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(
            file
        )
    if dtype.hasobject:
        raise StorageError(
            f"{archive.filename}: {member.removesuffix('.npy')!r} holds Python objects, which are "
            "never unpickled. Save an array of numbers for each field."
        )
    return math.prod(shape) * dtype.itemsize


def _stated(path: Path, about: np.ndarray) -> tuple[Space, Space]:
    with reading("log"):
        facts = json.loads(about.item())
        if facts["version"] > _VERSION:
            raise StorageError(f"{path} was written by a newer fluidrl. Upgrade to read it.")
        return space_from_json(facts["observation_space"]), space_from_json(facts["action_space"])


def write_log(path: Path, columns: Arrays, observation_space: Space, action_space: Space) -> None:
    both = {"observation_space": observation_space, "action_space": action_space}
    about = json.dumps({"version": _VERSION} | {x: space_to_json(both[x]) for x in both})
    arrays: dict[str, Any] = columns | {_ABOUT: np.array(about)}
    with atomic_file(path) as file:
        np.savez_compressed(file, **arrays)


def _read_minari(path: Path) -> Log:
    folder = path / "data" if (path / "data").is_dir() else path
    facts = json.loads((folder / "metadata.json").read_bytes())
    # Minari would find a missing space by running the code that the file names.
    if not all(isinstance(facts.get(f"{x}_space"), str) for x in ("observation", "action")):
        raise StorageError(f"{path} does not state its spaces. Save it again with a newer Minari.")
    import_extra("h5py", "offline")
    dataset = import_extra("minari", "offline").MinariDataset(folder)
    both = dataset.observation_space, dataset.action_space
    leaves = [leaf for space in (both[0], *both) for _, leaf in leaves_of(space) if leaf.dtype]
    row_bytes = sum(math.prod(leaf.shape or ()) * leaf.dtype.itemsize for leaf in leaves)
    require_room(dataset.total_steps * row_bytes, path)
    parts: dict[str, list[np.ndarray]] = defaultdict(list)
    for episode in dataset.iterate_episodes():
        for name, rows in flattened(episode.observations, "observations"):
            parts[name].append(rows[:-1])
            parts[f"next_{name}"].append(rows[1:])
        if (masks := (episode.infos or {}).get("action_mask")) is not None:
            parts["action_masks"].append(masks[:-1])
            parts["next_action_masks"].append(masks[1:])
        is_last = np.arange(len(episode)) == len(episode) - 1
        flags = {"terminals": episode.terminations, "timeouts": episode.truncations | is_last}
        steps = {"rewards": episode.rewards, **flags, **dict(flattened(episode.actions, "actions"))}
        for name, rows in steps.items():
            parts[name].append(rows)
    return Log(str(path), {name: np.concatenate(rows) for name, rows in parts.items()}, both)
