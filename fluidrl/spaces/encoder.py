"""Raw observations to network inputs, inside the program, so that an export needs nothing else."""

from __future__ import annotations

import copy
import math
from typing import NamedTuple

import numpy as np
from gymnasium import Space, spaces

from fluidrl import layers
from fluidrl.graph import Variable
from fluidrl.models.model import Model
from fluidrl.models.networks import Features
from fluidrl.models.normalizer import Normalizer
from fluidrl.spaces.layout import Leaf, ObservationLayout

_LEAST_IMAGE_SIDE = 8


def batch_data(name: str, shape: tuple[int, ...] = (), dtype: object = "float32") -> Variable:
    """A data layer with one entry of `shape` per row."""
    return layers.data(name=name, shape=[-1, *shape], dtype=dtype, append_batch_size=False)


def scalar_data(name: str) -> Variable:
    """A data layer for one number, such as a rate."""
    return layers.data(name=name, shape=[1], dtype="float32", append_batch_size=False)


def has_channels_last(shape: tuple[int, ...]) -> bool:
    if len(shape) < 3:
        return False
    first, middle, last = shape[-3:]
    return first == middle or (middle != last and last < first)


class _Image(NamedTuple):
    """`shape` is [C, H, W], where stacked frames count as channels."""

    shape: tuple[int, ...]
    has_channels_last: bool


def _as_image(leaf: Leaf, is_stacked: bool) -> _Image | None:
    frame = leaf.shape[is_stacked:]
    # A float matrix is more often a table of features than a picture.
    least_rank = 2 if leaf.dtype == np.uint8 else 3
    if leaf.dtype == np.int64 or not least_rank <= len(frame) <= 4:
        return None
    sides = frame[-3:-1] if has_channels_last(frame) else frame[-2:]
    if min(sides) < _LEAST_IMAGE_SIDE:
        return None
    return _Image((math.prod(leaf.shape) // math.prod(sides), *sides), has_channels_last(frame))


def one_hot_choices(space: Space, raw: Variable) -> Variable:
    """A batch of a discrete space's values, with each part one-hot and the parts end to end."""
    assert isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
    counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
    index = layers.reshape(raw, [-1, len(counts)])
    if np.any(space.start):
        index = index - np.ravel(space.start).astype(np.int64)
    if len(set(counts)) == 1:
        flat = layers.one_hot(layers.reshape(index, [-1]), counts[0])
        return layers.reshape(flat, [-1, sum(counts)])
    return layers.concat([layers.one_hot(index[:, i], n) for i, n in enumerate(counts)], axis=1)


def _scaled(leaf: Leaf, raw: Variable) -> Variable:
    """As float32, with bytes brought into [0, 1]."""
    value = layers.cast(raw, "float32")
    if isinstance(leaf.space, spaces.Box) and leaf.dtype == np.uint8:
        highest = float(leaf.space.high.max())
        return value * (1 / highest) if highest > 1 else value
    return value


class ObservationEncoder(Model):
    """Declares the feeds of an observation space, and turns them into `Features`.

    Discrete values become one-hot, images [C, H, W], and all else is flattened into one vector.
    `normalize` applies to Box leaves that are not images, and `normalize_images` to each pixel.
    """

    def __init__(
        self,
        layout: ObservationLayout,
        normalize: bool,
        frame_stack: int = 1,
        images: str = "auto",
        normalize_images: bool = False,
    ) -> None:
        self.leaves, is_stacked = layout.leaves, frame_stack > 1 and images != "stacks"
        self._images = {
            leaf.name: None if images == "none" else _as_image(leaf, is_stacked)
            for leaf in self.leaves
        }
        self.normalizers = {
            leaf.name: Normalizer(math.prod(leaf.shape))
            for leaf in self.leaves
            if (
                normalize_images
                if self._images[leaf.name]
                else normalize and isinstance(leaf.space, spaces.Box)
            )
        }

    def part(self, key: object) -> ObservationEncoder:
        """The encoder of one entry of a Dict observation, with the same feeds and statistics."""
        part = copy.copy(self)
        part.leaves = [leaf for leaf in self.leaves if leaf.path[0] == key]
        return part

    @property
    def image_shapes(self) -> list[tuple[int, ...]]:
        return [image.shape for leaf in self.leaves if (image := self._images[leaf.name])]

    def _numbers(self, leaf: Leaf, raw: Variable) -> Variable:
        flat = layers.reshape(raw, [-1, math.prod(leaf.shape)])
        normalizer = self.normalizers.get(leaf.name)
        return normalizer.forward(flat) if normalizer else _scaled(leaf, flat)

    def declare(self, prefix: str = "") -> Features:
        """Add the data layers, named `prefix` + the leaf's name, to the current program."""
        images, vectors = [], []
        for leaf in self.leaves:
            raw = batch_data(prefix + leaf.name, leaf.shape, leaf.dtype)
            if leaf.dtype == np.int64:
                vectors.append(one_hot_choices(leaf.space, raw))
            elif form := self._images[leaf.name]:
                image = (
                    layers.reshape(self._numbers(leaf, raw), [-1, *leaf.shape])
                    if leaf.name in self.normalizers
                    else _scaled(leaf, raw)
                )
                if form.has_channels_last:
                    *outer, height, width, channels = range(image.ndim)
                    image = layers.transpose(image, [*outer, channels, height, width])
                images.append(layers.reshape(image, [-1, *form.shape]))
            else:
                vectors.append(self._numbers(leaf, raw))
        parts = [*images, layers.concat(vectors, axis=1)] if vectors else images
        return parts[0] if len(parts) == 1 else parts
