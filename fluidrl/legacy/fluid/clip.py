"""Gradient clipping, set on an optimizer, on a program or on one weight."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from fluidrl import graph
from fluidrl.errors import BuildError, nearest_match
from fluidrl.graph import clip as native
from fluidrl.graph.clip import GradientClip, GradientClipByNorm, GradientClipByValue
from fluidrl.legacy.fluid.broadcasting import warn
from fluidrl.legacy.fluid.framework import Program, default_main_program
from fluidrl.legacy.fluid.weights import known_names
from fluidrl.legacy.unsupported import unsupported_names

__all__ = [
    "GradientClipByGlobalNorm",
    "GradientClipByNorm",
    "GradientClipByValue",
    "set_gradient_clip",
]


class GradientClipByGlobalNorm(native.GradientClipByGlobalNorm):
    def __init__(self, clip_norm: float, group_name: str = "default_group") -> None:
        super().__init__(clip_norm)
        self.group_name = group_name


def named_weights(program: Program, listed: Iterable[Any]) -> list[graph.Parameter]:
    """The weights for a list of weights or names. Those of layers it does not use are left out."""
    by_name = {weight.name: weight for weight in program.parameters()}
    weights = []
    for item in [listed] if isinstance(listed, str) else listed:
        if isinstance(item, graph.Parameter):
            weights.append(item)
        elif not isinstance(item, str) or item not in known_names:
            raise BuildError(f"No weight is named {item!r}.{nearest_match(item, by_name)}")
        elif item in by_name:
            weights.append(by_name[item])
    return weights


def set_gradient_clip(
    clip: GradientClip, param_list: Iterable[Any] | None = None, program: Program | None = None
) -> None:
    """Clip in later `minimize` calls. By default that covers the weights used so far."""
    if not isinstance(clip, GradientClip):
        raise BuildError("set_gradient_clip takes a GradientClipByValue, ByNorm or ByGlobalNorm.")
    program = program or default_main_program()
    weights = program.parameters() if param_list is None else named_weights(program, param_list)
    if not weights:
        warn("set_gradient_clip has no effect here, as in fluid: call it after the layers.")
    program.gradient_clips.update(dict.fromkeys(weights, clip))


def clipped(pairs: Sequence[tuple[graph.Parameter, Any]]) -> list[tuple[graph.Parameter, Any]]:
    """Apply the clips that the program or the weights themselves carry."""
    clips = default_main_program().gradient_clips
    left_out = [weight.name for weight, _ in pairs if weight not in clips]
    if 0 < len(left_out) < len(pairs):
        warn(
            f"set_gradient_clip does not cover {left_out[0]}, so, as in fluid, nothing is clipped."
        )
    groups: dict[Any, tuple[GradientClip, list[graph.Parameter]]] = {}
    for weight, _ in pairs:
        clip = getattr(weight, "gradient_clip", None) if left_out else clips[weight]
        if clip is not None:
            groups.setdefault(getattr(clip, "group_name", clip), (clip, []))[1].append(weight)
    gradients = dict(pairs)
    for clip, weights in groups.values():
        gradients.update(zip(weights, clip([gradients[w] for w in weights]), strict=True))
    return list(gradients.items())


__getattr__ = unsupported_names(__name__)
