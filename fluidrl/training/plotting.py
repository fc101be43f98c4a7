"""Compare runs in one picture."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from fluidrl.errors import SettingsError, nearest_match
from fluidrl.storage import atomic_file
from fluidrl.training.curve import series
from fluidrl.training.folder import RunFolder
from fluidrl.training.logs import read_metrics

RunPath = str | os.PathLike[str]

_FORMATS = ("png", "svg", "pdf", "jpg", "jpeg")


def plot(
    runs: RunPath | Iterable[RunPath], out: RunPath | None = None, *, metric: str | None = None
) -> Path:
    """Draw the runs' returns, or another column of `metrics.csv`, and return the picture's path.

    By default that is `plot.png`: in the run's folder, or in the working folder for several runs.
    """
    folders = [RunFolder(run) for run in ([runs] if isinstance(runs, str | os.PathLike) else runs)]
    if not folders:
        raise SettingsError("Name at least one run to plot.")
    home = folders[0].path if len(folders) == 1 else Path()
    path = home / "plot.png" if out is None else Path(out).expanduser()
    image_format = path.suffix[1:].lower()
    if image_format not in _FORMATS:
        raise SettingsError(f"{path} must end in one of: {', '.join(_FORMATS)}.")
    tables = []
    for folder in folders:
        folder.read_facts()
        tables.append(read_metrics(folder.metrics))
    known = {name for rows in tables for row in rows for name in row}
    if metric is not None and (metric := metric.strip().lower()) not in known:
        raise SettingsError(f"No run has logged {metric!r}.{nearest_match(metric, known)}")

    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4.5), dpi=120, layout="constrained")
    axes = figure.subplots()
    columns = {metric: ""} if metric else {"episode_return": "", "eval_return": " (evaluation)"}
    lines, labels = [], []
    for index, (folder, rows) in enumerate(zip(folders, tables, strict=True)):
        for column, suffix in columns.items():
            if points := series(rows, column):
                style = "o--" if suffix or len(points) == 1 else "-"
                lines += axes.plot(*zip(*points, strict=True), style, color=f"C{index}", ms=3)
                labels.append(f"{folder.path}{suffix}")
    if not lines:
        raise SettingsError("There is nothing to plot yet: no episode has ended.")
    axes.set(xlabel="environment steps", ylabel=metric or "return")
    axes.grid(alpha=0.3)
    # Labels are set afterwards, or matplotlib hides "_x" and reads "$x$" as a formula.
    legend = axes.legend(lines, ["run"] * len(lines), fontsize="small")
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, parse_math=False)
    with atomic_file(path) as file:
        figure.savefig(file, format=image_format)
    return path
