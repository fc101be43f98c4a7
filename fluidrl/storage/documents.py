"""Small JSON files that state their kind and format version."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fluidrl.errors import StorageError
from fluidrl.storage.archive import check_format
from fluidrl.storage.atomic import write_atomic


def write_document(
    path: str | os.PathLike[str], fields: Mapping[str, Any], kind: str, version: int
) -> None:
    """Store `fields` atomically as a JSON object, after `kind` and `version`."""
    write_atomic(path, json.dumps({"kind": kind, "version": version, **fields}, indent=2) + "\n")


def read_document(path: str | os.PathLike[str], kind: str, version: int) -> dict[str, Any]:
    """Return the fields stored at `path`, if it is of `kind` and no newer than `version`."""
    try:
        document = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise StorageError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (ValueError, RecursionError) as error:
        raise StorageError(f"{path} is damaged: {error}.") from error
    check_format(path, document, kind, version)
    return {key: value for key, value in document.items() if key not in ("kind", "version")}
