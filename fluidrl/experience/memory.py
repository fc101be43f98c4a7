"""Refuse a buffer that cannot fit, before any of it is filled."""

from __future__ import annotations

from pathlib import Path

import psutil

from fluidrl.errors import SettingsError


def _cgroup_limits(root: Path, membership: Path) -> list[int]:
    """Memory limits of this process's control groups and their parents, in both versions."""
    try:
        entries = [line.split(":", 2) for line in membership.read_text().splitlines()]
    except OSError:
        return []
    limits = []
    for _, controllers, path in entries:
        if controllers and "memory" not in controllers.split(","):
            continue
        base = root / "memory" if controllers else root
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            try:
                limits.append(int((base / folder / name).read_text()))
            except (OSError, ValueError):
                continue
    return limits


def available_memory(
    root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> int:
    """Bytes that this process can still take."""
    used = psutil.Process().memory_info().rss
    within_limits = [max(limit - used, 0) for limit in _cgroup_limits(root, membership)]
    return min([psutil.virtual_memory().available, *within_limits])


def require_memory(size: int, what: str, setting: str) -> None:
    """Raise now, since the system hands out pages lazily and would kill the run much later."""
    available = available_memory()
    if size > available:
        raise SettingsError(
            f"{what} needs {size / 1e9:,.1f} GB of memory, but {available / 1e9:,.1f} GB are "
            f"available. Lower {setting!r}."
        )
