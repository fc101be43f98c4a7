"""The learning curve that every run leaves in its folder.

It is plain SVG because importing matplotlib takes as long as a short run trains.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from html import escape

from fluidrl.training.logs import Row

_LEFT, _RIGHT, _TOP, _BOTTOM = 80, 690, 50, 360
_LINES = (("episode_return", "training", "#1f77b4"), ("eval_return", "evaluation", "#d95f02"))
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
    lines = [(series(rows, metric), label, colour) for metric, label, colour in _LINES]
    values = [value for points, _, _ in lines for _, value in points] or [0.0]
    xs = _ticks(0, max((row["env_steps"] for row in rows), default=1))
    ys = _ticks(min(values), max(values))

    def x_of(step: float) -> str:
        return f"{_LEFT + (_RIGHT - _LEFT) * (step - xs[0]) / (xs[-1] - xs[0]):.1f}"

    def y_of(value: float) -> str:
        return f"{_BOTTOM - (_BOTTOM - _TOP) * (value - ys[0]) / (ys[-1] - ys[0]):.1f}"

    parts = [
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 730 415" width="730" height="415" '
        'font-family="sans-serif" font-size="12" text-anchor="middle">',
        '<rect width="730" height="415" fill="white"/>',
        f'<text x="{_LEFT}" y="30" font-size="15" text-anchor="start">{escape(title)}</text>',
        '<text x="385" y="402">environment steps</text>',
        '<text transform="translate(20 205) rotate(-90)">return</text>',
    ]
    for step in xs:
        parts.append(f'<path d="M{x_of(step)} {_TOP}V{_BOTTOM}" stroke="#ddd"/>')
        parts.append(f'<text x="{x_of(step)}" y="{_BOTTOM + 18}">{step:,.10g}</text>')
    for value in ys:
        y = y_of(value)
        parts.append(f'<path d="M{_LEFT} {y}H{_RIGHT}" stroke="#ddd"/>')
        parts.append(f'<text x="{_LEFT - 8}" y="{y}" dy="4" text-anchor="end">{value:,.6g}</text>')
    for index, (points, label, colour) in enumerate(line for line in lines if line[0]):
        path = " ".join(f"{x_of(step)},{y_of(value)}" for step, value in points)
        last_x, last_y = x_of(points[-1][0]), y_of(points[-1][1])
        parts += [
            f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="1.8"/>',
            f'<circle cx="{last_x}" cy="{last_y}" r="3" fill="{colour}"/>',
            f'<text x="{570 + 85 * index}" y="42" fill="{colour}">{label}</text>',
        ]
    return "\n".join([*parts, "</svg>", ""])


def _ticks(low: float, high: float) -> list[float]:
    """Round numbers that enclose the range."""
    if math.isclose(low, high, abs_tol=1e-30):
        margin = max(1.0, abs(low) / 10)
        low, high = low - margin, high + margin
    rough = (high - low) / 6
    power = 10.0 ** math.floor(math.log10(rough))
    gap = power * next((factor for factor in (1, 2, 5) if power * factor >= rough), 10)
    return [index * gap for index in range(math.floor(low / gap), math.ceil(high / gap) + 1)]
