"""The learning curve that every run leaves in its folder.

Importing matplotlib would take 0.4 s, which is longer than a short run trains.
"""

from __future__ import annotations

import io
import math
from collections.abc import Sequence

import leather

from fluidrl.training.logs import Row

_LINES = {"episode_return": "training", "eval_return": "evaluation"}
_HELD_OUT = "held_out_action_error"
_MOST_POINTS = 1_000


def series(rows: Sequence[Row], metric: str) -> list[tuple[float, float]]:
    """Return a metric's (step, value) points, averaged in groups if there are too many to see."""
    points = [
        (row["env_steps"], row[metric]) for row in rows if math.isfinite(row.get(metric, math.nan))
    ]
    size = max(1, math.ceil(len(points) / _MOST_POINTS))
    groups = [points[start : start + size] for start in range(0, len(points), size)]
    return [(group[-1][0], sum(value for _, value in group) / len(group)) for group in groups]


def curve_svg(rows: Sequence[Row], title: str) -> str:
    chart = leather.Chart(title)
    lines = {label: points for metric, label in _LINES.items() if (points := series(rows, metric))}
    errors = [] if lines else series(rows, _HELD_OUT)
    lines |= {"held-out episodes": errors} if errors else {}
    for label, points in (lines or {"no episode has ended": [(0.0, 0.0)]}).items():
        (chart.add_line if len(points) > 1 else chart.add_dots)(points, name=label)
    chart.add_x_axis(name="updates" if errors else "environment steps")
    chart.add_y_axis(name="action error" if errors else "return")
    chart.to_svg(text := io.StringIO(), width=730, height=415)
    return text.getvalue()
