"""Convolution and pooling, as products and reductions over a view of an image's windows.

Images are held channels-last in between, so that the innermost loops run over channels.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from fluidrl.backends.native.rules import Call, first_position, rule
from fluidrl.backends.native.tensors import View, dense_strides
from fluidrl.graph.sizes import Shape, product

_CHANNELS_LAST = (0, 2, 3, 1)


@dataclass(frozen=True)
class _Windows:
    """Where the windows lie on a channels-last image of shape `image`."""

    image: Shape
    places: Shape
    window: Shape
    stride: list[int]
    dilation: list[int]
    before: list[int]

    @property
    def shape(self) -> Shape:
        return (self.image[0], *self.places, *self.window, self.image[3])

    def _after(self, i: int) -> int:
        reach = (self.places[i] - 1) * self.stride[i] + (self.window[i] - 1) * self.dilation[i] + 1
        return max(reach - self.before[i] - self.image[i + 1], 0)  # type: ignore[type-var, return-value]

    def _strides(self, image_strides: Shape) -> Shape:
        batch, row, column, channel = image_strides
        moves = (row * self.stride[0], column * self.stride[1])
        return (batch, *moves, row * self.dilation[0], column * self.dilation[1], channel)

    def of(self, image: View, outside: float = 0) -> View:
        """[batch, place row, place column, window row, window column, channel]."""
        image = image.dense() if image.node.op == "constant" else image
        for i in (0, 1):
            image = image.pad(i + 1, self.before[i], self._after(i), outside)
        return image.restrided(self.shape, self._strides(image.strides))

    def add_up(self, windows: View) -> View:
        """The reverse of `of`: each element is added to the pixel that it came from."""
        height, width = (self.before[i] + self.image[i + 1] + self._after(i) for i in (0, 1))
        padded = (self.image[0], height, width, self.image[3])
        strides = self._strides(dense_strides(padded))
        image = windows.broadcast(self.shape).accumulate("add", padded, strides, overlaps=True)
        for i in (0, 1):
            image = image.narrow(i + 1, self.before[i], self.image[i + 1])
        return image


def _windows(call: Call, image: View, result_shape: Shape, window: Shape) -> _Windows:
    attrs = call.attrs
    call.require(attrs["data_format"] == "NCHW" and attrs["padding_algorithm"] == "EXPLICIT")
    call.require(not attrs.get("global_pooling") and not attrs.get("adaptive"))
    before = attrs["paddings"][:: len(attrs["paddings"]) // 2]
    dilation = attrs.get("dilations", [1, 1])
    return _Windows(image.shape, result_shape[2:], window, attrs["strides"], dilation, before)


def _groups(call: Call, view: View, axis: int) -> list[View]:
    """The parts along an axis, channels last."""
    count = call.attrs["groups"]
    size = view.shape[axis] // count
    return [view.narrow(axis, i * size, size).permute(_CHANNELS_LAST) for i in range(count)]


def _as_matrix(view: View, row_axes: int) -> View:
    return view.reshape((product(view.shape[:row_axes]), product(view.shape[row_axes:])))


@rule("conv2d")
def _conv2d(call: Call, x: View, filters: View) -> View:
    results = []
    for image, bank in zip(_groups(call, x, 1), _groups(call, filters, 0), strict=True):
        windows = _windows(call, image, call.shape, filters.shape[2:])
        weights = _as_matrix(bank.permute((1, 2, 3, 0)).dense(), 3)
        rows = call.graph.windowed_matmul(windows.of(image), 3, weights)
        results.append(rows.reshape((*windows.shape[:3], bank.shape[0])))
    return call.graph.concat(results, 3).unpermute(_CHANNELS_LAST)


@rule("conv2d_grad")
def _conv2d_gradient(call: Call, x: View, filters: View, g: View) -> tuple[View, View]:
    graph, for_images, for_banks = call.graph, [], []
    parts = (_groups(call, x, 1), _groups(call, filters, 0), _groups(call, g, 1))
    for image, bank, incoming in zip(*parts, strict=True):
        windows = _windows(call, image, g.shape, filters.shape[2:])
        rows = _as_matrix(incoming, 3)
        for_images.append(
            windows.add_up(graph.matmul(rows, _as_matrix(bank, 1)).reshape(windows.shape))
        )
        by_tap = graph.windowed_matmul(windows.of(image).permute((5, 3, 4, 0, 1, 2)), 3, rows)
        for_banks.append(by_tap.permute((1, 0)).reshape((bank.shape[0], *filters.shape[1:])))
    return graph.concat(for_images, 3).unpermute(_CHANNELS_LAST), graph.concat(for_banks, 0)


def _pool_divisor(call: Call, windows: _Windows, dtype: str) -> View:
    """How many elements each window averages. Without `exclusive`, declared padding counts."""
    counts = []
    for i in (0, 1):
        margin = 0 if call.attrs["exclusive"] else windows.before[i]
        line = (1, windows.places[0], 1, 1) if i == 0 else (1, 1, windows.places[1], 1)
        start = call.graph.positions(line, i + 1) * windows.stride[i] - windows.before[i]
        stop = start + call.graph.constant(windows.window[i], "int64")
        limit = call.graph.constant(windows.image[i + 1] + margin, "int64")
        counts.append(stop.apply("minimum", limit) - start.apply("maximum", -margin))
    return (counts[0] * counts[1]).cast(dtype)


@rule("pool2d")
def _pool2d(call: Call, x: View, window: Any) -> View:
    image = x.permute(_CHANNELS_LAST)
    windows = _windows(call, image, call.shape, tuple(call.numbers(window)))
    shape = (*windows.shape[:3], image.shape[3])
    if call.attrs["pooling_type"] == "max":
        result = windows.of(image, -math.inf).reduce("maximum", [3, 4]).reshape(shape)
    else:
        sums = windows.of(image).reduce("add", [3, 4]).reshape(shape)
        result = sums / _pool_divisor(call, windows, x.dtype)
    return result.unpermute(_CHANNELS_LAST)


@rule("pool2d_grad")
def _pool2d_gradient(call: Call, x: View, out: View, g: View, window: Any) -> View:
    image, pooled, incoming = (view.permute(_CHANNELS_LAST) for view in (x, out, g))
    windows = _windows(call, image, out.shape, tuple(call.numbers(window)))
    per_window = (*windows.shape[:3], 1, 1, image.shape[3])
    if call.attrs["pooling_type"] == "max":
        taps = call.graph.arange(product(windows.window)).reshape((1, 1, 1, *windows.window, 1))
        taps = taps.cast("int32")
        values = windows.of(image, -math.inf)
        winner = first_position(values, pooled.reshape(per_window), taps, [3, 4])
        shares = winner.apply("equal", taps).select(incoming.reshape(per_window), 0)
    else:
        shares = (incoming / _pool_divisor(call, windows, x.dtype)).reshape(per_window)
    return windows.add_up(shares).unpermute(_CHANNELS_LAST)
