"""Each layer beside the same thing in NumPy.

A case is (label, layer, reference). The label starts with the layer's name, and the arguments of
both functions are named after entries of `inputs`. Capitalised inputs are weights.
"""

import itertools
import math

import numpy as np

from fluidrl import layers as L
from fluidrl.layers.bits import binarize, bit_to_int, int_to_bit
from fluidrl.layers.images import conv2d_transpose

erf = np.vectorize(math.erf)


def inputs(batch):
    rng = np.random.default_rng(batch)

    def real(*shape, rng=rng):
        """Distinct values that keep clear of the kinks at multiples of 0.5."""
        count = math.prod(shape)
        steps = rng.permutation(count) * 8 / count
        values = (np.floor(steps) + 0.1 + 0.8 * (steps % 1) + rng.uniform(0, 0.05)) / 2 - 2
        return values.reshape(shape).astype("float32")

    weights = np.random.default_rng(99)
    return {
        "x": real(batch, 5), "y": real(batch, 5), "p": np.abs(real(batch, 5)) + 0.25,
        "v": real(batch), "c": real(batch, 1), "t": real(batch, 3, 5), "u": real(batch, 5, 3),
        "d": real(batch, 5).astype("float64") + 1e-9, "img": real(batch, 4, 7, 6),
        "i": rng.integers(-9, 9, (batch, 5)).astype("int32"),
        "j": rng.integers(-9, 9, (batch, 5)) * 2**40 + 1,
        "q": rng.integers(0, 256, (batch, 5)).astype("uint8"),
        "m": rng.random((batch, 5)) < 0.5, "n": rng.random((batch, 5)) < 0.5,
        "a": rng.integers(0, 5, batch), "col": rng.integers(0, 5, (batch, 1)).astype("int32"),
        "ids": rng.integers(0, 5, (batch, 3)), "rows": rng.integers(0, batch, batch),
        **{
            name: real(*shape, rng=weights) / 2
            for name, shape in {
                "W": (5, 3), "Wide": (15, 3), "Three": (3,), "Five": (5,), "Shift": (5,),
                "Fifteen": (15,), "Square": (5, 5), "K": (3, 4, 3, 2),
                "Grouped": (4, 2, 3, 3),
            }.items()
        },
    }  # fmt: skip


def using(layer, **weights):
    vars(layer).update(weights)
    return layer


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def standardised(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def taken(x, index):
    return np.take_along_axis(x, index.reshape(*x.shape[:-1], 1), -1)


def scattered(x, index, updates, overwrite):
    result = x.copy()
    result[index] = 0
    for row, update in zip(index, updates, strict=True):
        result[row] = update if overwrite else result[row] + update
    return result


def conv(image, filters, stride=(1, 1), sides=(0, 0, 0, 0), dilation=(1, 1), groups=1):
    padded = np.pad(image, [(0, 0), (0, 0), sides[:2], sides[2:]])
    span = [gap * (size - 1) + 1 for gap, size in zip(dilation, filters.shape[2:], strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(padded, span, (2, 3))
    windows = windows[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]
    pairs = zip(np.split(windows, groups, 1), np.split(filters, groups), strict=True)
    return np.concatenate([np.einsum("bchwij,fcij->bfhw", *pair) for pair in pairs], 1)


def spread(image, filters, stride, sides=(0, 0, 0, 0), dilation=(1, 1), groups=1):
    """A transposed convolution: a convolution of the image with zeros between its pixels."""
    sizes = [(size - 1) * step + 1 for size, step in zip(image.shape[2:], stride, strict=True)]
    spaced = np.zeros((*image.shape[:2], *sizes))
    spaced[:, :, :: stride[0], :: stride[1]] = image
    banks = [bank.swapaxes(0, 1)[:, :, ::-1, ::-1] for bank in np.split(filters, groups)]
    reach = np.repeat(np.multiply(dilation, np.subtract(filters.shape[2:], 1)), 2)
    return conv(spaced, np.concatenate(banks), (1, 1), reach - sides, dilation, groups)


def pool(image, combine, size, stride, pad, places):
    result = np.empty((*image.shape[:2], *places))
    for i, j in itertools.product(*map(range, places)):
        top, left = i * stride - pad, j * stride - pad
        window = image[:, :, max(top, 0) : top + size, max(left, 0) : left + size]
        result[:, :, i, j] = combine(window, (2, 3))
    return result


def same(label, function):
    """A case whose text is also valid NumPy."""
    return label, function, function


def on_x(name, reference):
    return name, lambda x: getattr(L, name)(x), lambda x: reference(x)


def on_positive(name, reference):
    return name, lambda p: getattr(L, name)(p), lambda p: reference(p)


def on_pair(name, reference):
    return name, lambda x, y: getattr(L, name)(x, y), lambda x, y: reference(x, y)


def on_integers(name, reference):
    return name, lambda i: getattr(L, name)(i, 3), lambda i: reference(i, 3)


def on_masks(name, reference):
    return name, lambda m, n: getattr(L, name)(m, n), lambda m, n: reference(m, n)


def reductions(name, reference):
    layer = getattr(L, name)
    return [
        (f"{name} all", lambda t: layer(t), lambda t: reference(t).reshape(1)),
        (f"{name} last", lambda t: layer(t, -1), lambda t: reference(t, -1)),
        (f"{name} batch", lambda x: layer(x, 0), lambda x: reference(x, 0)),
        (f"{name} two", lambda t: layer(t, [2, 0], True),
         lambda t: reference(t, (0, 2))[None, :, None]),
    ]  # fmt: skip


# fmt: off
ACTIVATIONS = [
    *(on_x(name, getattr(np, name)) for name in (
        "abs", "ceil", "cos", "exp", "expm1", "floor", "round", "sign", "sin", "tanh", "square")),
    *(on_positive(name, getattr(np, name)) for name in ("log", "log1p", "sqrt", "reciprocal")),
    on_positive("rsqrt", lambda p: p**-0.5),
    on_x("erf", erf),
    on_x("relu", lambda x: np.maximum(x, 0)),
    on_x("sigmoid", lambda x: 1 / (1 + np.exp(-x))),
    on_x("softplus", lambda x: np.logaddexp(x, 0)),
    on_x("logsigmoid", lambda x: -np.logaddexp(-x, 0)),
    on_x("softsign", lambda x: x / (1 + abs(x))),
    on_x("leaky_relu", lambda x: np.maximum(x, 0.02 * x)),
    on_x("elu", lambda x: np.where(x > 0, x, np.expm1(x))),
    on_x("selu", lambda x: 1.050700987 * np.where(x > 0, x, 1.673263242 * np.expm1(x))),
    on_x("swish", lambda x: x / (1 + np.exp(-x))),
    on_x("gelu", lambda x: x * (1 + erf(x / math.sqrt(2))) / 2),
    on_x("softmax", softmax),
    on_x("log_softmax", lambda x: np.log(softmax(x))),
    ("relu6", lambda x: L.relu6(x * 4), lambda x: np.clip(x * 4, 0, 6)),
    ("softmax middle", lambda t: L.softmax(t, 1), lambda t: softmax(t, 1)),
    ("log_softmax batch", lambda t: L.log_softmax(t, 0), lambda t: np.log(softmax(t, 0))),
    ("tanh float64", lambda d: L.tanh(d), lambda d: np.tanh(d)),
    ("softmax float64", lambda d: L.softmax(d), lambda d: softmax(d)),
    ("abs int64", lambda j: L.abs(j), lambda j: abs(j)),
    ("sign int32", lambda i: L.sign(i), lambda i: np.sign(i)),
    ("sqrt uint8", lambda q: L.sqrt(q), lambda q: np.sqrt(q * 1.0)),
    ("logical_not", lambda i: L.logical_not(i), lambda i: i == 0),
]

ARITHMETIC = [
    on_pair("elementwise_add", np.add),
    on_pair("elementwise_sub", np.subtract),
    on_pair("elementwise_mul", np.multiply),
    on_pair("elementwise_max", np.maximum),
    on_pair("elementwise_min", np.minimum),
    ("elementwise_div", lambda x, p: L.elementwise_div(x, p), lambda x, p: x / p),
    ("elementwise_pow", lambda p, x: L.elementwise_pow(p, x), lambda p, x: p**x),
    ("elementwise_pow row", lambda p, Five: p**Five, lambda p, Five: p**Five),
    ("elementwise_max column", lambda x, c: L.elementwise_max(c, x), lambda x, c: np.maximum(c, x)),
    ("elementwise_add axis", lambda t, Three: L.elementwise_add(t, Three, axis=1, act="tanh"),
     lambda t, Three: np.tanh(t + Three[:, None])),
    on_integers("elementwise_floordiv", np.floor_divide),
    on_integers("elementwise_mod", np.mod),
    on_integers("equal", np.equal),
    on_integers("not_equal", np.not_equal),
    on_integers("less_than", np.less),
    on_integers("less_equal", np.less_equal),
    on_integers("greater_than", np.greater),
    on_integers("greater_equal", np.greater_equal),
    on_masks("logical_and", np.logical_and),
    on_masks("logical_or", np.logical_or),
    on_masks("logical_xor", np.logical_xor),
    same("operators", lambda x, p, Five: (2 - x) * -Five / p + 3 / p + abs(x) ** 1.5 + 2**x),
    same("operators column", lambda c, Five, p: c / p - Five * c),
    same("operators float floor", lambda x: x // 0.5 + x % 0.5),
    same("operators int64", lambda j, i: (j * 3 - i + (2**60 + 1)) // 7 % 1000003),
    same("operators float64", lambda d, x: d * 0.1 + x),
    same("operators logic", lambda x, y, m: ~m & (x < y) | (x >= 1)),
    same("operators array", lambda x: np.arange(5.0) * x),
    ("operators batch", lambda c, v: c * v, lambda c, v: c * v[:, None]),
    ("operators rows", lambda v, t: v - t, lambda v, t: v[:, None, None] - t),
    ("operators narrow", lambda q, m: q + q - m, lambda q, m: 2 * q.astype("int32") - m),
    ("cast down", lambda x: L.cast(x * 2, "int32"), lambda x: (x * 2).astype("int32")),
    ("cast up", lambda x: L.cast(x, "float64"), lambda x: x),
    ("cast bool", lambda i: L.cast(i, "bool"), lambda i: i != 0),
    ("cast uint8", lambda q: L.cast(q, "float32") / 255, lambda q: q / 255),
    ("scale", lambda x: L.scale(x, 2.0, 1.0), lambda x: 2 * x + 1),
    ("scale bias first", lambda x: L.scale(x, 2.0, 1.0, False), lambda x: 2 * (x + 1)),
    ("pow", lambda x: L.pow(x, 3) + L.pow(x, 2) + L.pow(x, 0), lambda x: x**3 + x**2 + 1),
    ("clip", lambda x: L.clip(x, -0.5, 1.0), lambda x: np.clip(x, -0.5, 1)),
    ("clip variables", lambda x, p: L.clip(x, -p, p), lambda x, p: np.clip(x, -p, p)),
    ("clip one side", lambda j: L.clip(j, min=0), lambda j: np.maximum(j, 0)),
    ("where", lambda m, x, c: L.where(m, x, c), lambda m, x, c: np.where(m, x, c)),
    ("where bool", lambda m, n: L.where(m, n, True), lambda m, n: np.where(m, n, True)),
    ("stop_gradient", lambda x: x + L.stop_gradient(x - L.stop_gradient(x)), lambda x: x),
    ("sums", lambda x, y: L.sums([x, y, x]), lambda x, y: 2 * x + y),
]

PRODUCTS = [
    ("matmul", lambda x, W: L.matmul(x, W, alpha=0.5), lambda x, W: x @ W / 2),
    ("matmul over batch", lambda x, y: L.matmul(x, y, True), lambda x, y: x.T @ y),
    ("matmul outer", lambda x, y: L.matmul(x, y, False, True), lambda x, y: x @ y.T),
    ("matmul both", lambda W, x: L.matmul(W, x, True, True), lambda W, x: W.T @ x.T),
    ("matmul stacked both", lambda t, u: L.matmul(t, u, True, True), lambda t, u: t.mT @ u.mT),
    same("matmul stacked", lambda t, u: t @ u),
    same("matmul shared right", lambda t, W: t @ W),
    same("matmul shared left", lambda W, t: W @ t),
    same("matmul vector", lambda x, Five: x @ Five),
    same("matmul float64", lambda d, W: d @ W),
    ("matmul dot", lambda v: v @ v, lambda v: (v @ v).reshape(1)),
    ("fc", lambda x, W, Three: using(L.fc(3, act="tanh"), weight=W, bias=Three)(x),
     lambda x, W, Three: np.tanh(x @ W + Three)),
    ("fc flattens", lambda t, Wide: using(L.fc(3, bias_attr=False), weight=Wide)(t),
     lambda t, Wide: t.reshape(-1, 15) @ Wide),
    ("fc steps", lambda t, W: using(L.fc(3, 2), weight=W)(t), lambda t, W: t @ W),
    ("embedding", lambda col, W: using(L.embedding([5, 3]), weight=W)(col),
     lambda col, W: W[col[:, 0]]),
    ("embedding padding", lambda ids, W: using(L.embedding([5, 3], -1), weight=W)(ids),
     lambda ids, W: W[ids] * (ids != 4)[..., None]),
    ("create_parameter", lambda x: x + L.create_parameter([5], is_bias=True), lambda x: x),
    ("batch_norm", lambda t, Three: using(L.batch_norm(), weight=Three)(t),
     lambda t, Three: standardised(t, (0, 2)) * Three[:, None]),
    ("batch_norm last", lambda t, Five: using(L.batch_norm(data_layout="NHWC"), bias=Five)(t),
     lambda t, Five: standardised(t, (0, 1)) + Five),
    ("batch_norm test", lambda x, Five: using(L.batch_norm(is_test=True), moving_mean=Five)(x),
     lambda x, Five: (x - Five) / math.sqrt(1 + 1e-5)),
    ("layer_norm", lambda x, Five, Shift: using(L.layer_norm(), weight=Five, bias=Shift)(x),
     lambda x, Five, Shift: standardised(x, 1) * Five + Shift),
    ("layer_norm two axes", lambda t, Fifteen: using(L.layer_norm(), weight=Fifteen)(t),
     lambda t, Fifteen: standardised(t, (1, 2)) * Fifteen.reshape(3, 5)),
]

IMAGES = [
    ("conv2d", lambda img, K, Three: using(L.conv2d(3, [3, 2]), weight=K, bias=Three)(img),
     lambda img, K, Three: conv(img, K) + Three[:, None, None]),
    ("conv2d strided", lambda img, K: using(L.conv2d(3, [3, 2], [2, 3], [1, 2]), weight=K)(img),
     lambda img, K: conv(img, K, (2, 3), (1, 1, 2, 2))),
    ("conv2d dilated", lambda img, K: using(L.conv2d(3, [3, 2], 1, [0, 1, 2, 0], 2), weight=K)(img),
     lambda img, K: conv(img, K, (1, 1), (0, 1, 2, 0), (2, 2))),
    ("conv2d same grouped",
     lambda img, Grouped: using(L.conv2d(4, 3, 2, "SAME", groups=2), weight=Grouped)(img),
     lambda img, Grouped: conv(img, Grouped, (2, 2), (1, 1, 0, 1), groups=2)),
    ("conv2d_transpose",
     lambda img, Grouped: using(conv2d_transpose(2, None, 3, 1, 2), weight=Grouped)(img[..., :2]),
     lambda img, Grouped: spread(img[..., :2], Grouped, (2, 2), (1, 1, 1, 1))),
    ("conv2d_transpose dilated grouped",
     lambda img, Grouped: using(
         conv2d_transpose(4, [9, 8], 3, [0, 1, 2, 0], [3, 1], [1, 3], 2), weight=Grouped
     )(img[:, :, :3, :4]),
     lambda img, Grouped: spread(img[:, :, :3, :4], Grouped, (3, 1), (0, 0, 2, 0), (1, 3), 2)),
    ("pool2d", lambda img: L.pool2d(img, 2, "max", 2),
     lambda img: pool(img, np.max, 2, 2, 0, (3, 3))),
    ("pool2d overlapping", lambda img: L.pool2d(img, 3, "max", 2, 1),
     lambda img: pool(img, np.max, 3, 2, 1, (4, 3))),
    ("pool2d ceil", lambda img: L.pool2d(img, 2, "avg", 2, ceil_mode=True),
     lambda img: pool(img, np.mean, 2, 2, 0, (4, 3))),
    ("pool2d exclusive", lambda img: L.pool2d(img, 3, "avg", 2, 1),
     lambda img: pool(img, np.mean, 3, 2, 1, (4, 3))),
    ("pool2d inclusive", lambda img: L.pool2d(img, 3, "avg", 2, 1, exclusive=False),
     lambda img: pool(img, np.sum, 3, 2, 1, (4, 3)) / 9),
    ("pool2d global", lambda img: L.pool2d(img, pool_type="avg", global_pooling=True),
     lambda img: img.mean((2, 3), keepdims=True)),
]

REDUCTIONS = [
    *reductions("reduce_sum", np.sum),
    *reductions("reduce_mean", np.mean),
    *reductions("reduce_max", np.max),
    *reductions("reduce_min", np.min),
    *reductions("logsumexp", lambda x, axis=None: np.log(np.exp(x).sum(axis))),
    ("reduce_sum bool", lambda m: L.reduce_sum(m, 1), lambda m: m.sum(1)),
    ("reduce_sum int64", lambda j: L.reduce_sum(j, 0), lambda j: j.sum(0)),
    ("reduce_max uint8", lambda q: L.reduce_max(q, 1), lambda q: q.max(1)),
    ("reduce_min int64", lambda j: L.reduce_min(j, 1), lambda j: j.min(1)),
    ("reduce_mean float64", lambda d: L.reduce_mean(d, 0), lambda d: d.mean(0)),
    ("reduce_all", lambda m, n: L.reduce_all(m | n, 1), lambda m, n: (m | n).all(1)),
    ("reduce_any", lambda m, n: L.reduce_any(m & n, 1), lambda m, n: (m & n).any(1)),
    ("mean", lambda x: L.mean(x), lambda x: x.mean().reshape(1)),
    ("argmax", lambda t: L.argmax(t), lambda t: t.argmax(0)),
    ("argmax ties", lambda m: L.argmax(m, -1), lambda m: m.argmax(-1)),
    ("argmin", lambda t: L.argmin(t, 1), lambda t: t.argmin(1)),
    ("argmin ties", lambda i: L.argmin(i // 6, 1), lambda i: (i // 6).argmin(1)),
    ("cumsum", lambda t: L.cumsum(t, 1), lambda t: t.cumsum(1)),
    ("cumsum int64", lambda j: L.cumsum(j), lambda j: j.cumsum(-1)),
    ("cumsum of the rest", lambda x: L.cumsum(x, 0, exclusive=True, reverse=True),
     lambda x: x.sum(0) - x.cumsum(0)),
    ("l2_normalize", lambda x: L.l2_normalize(x, 1),
     lambda x: x / np.linalg.norm(x, axis=1, keepdims=True)),
]

SHAPES = [
    ("data", lambda x: L.data("x", [5]), lambda x: x),
    ("reshape", lambda t: L.reshape(t, [0, 5, -1]), lambda t: t.reshape(-1, 5, 3)),
    ("reshape batch", lambda t: L.reshape(t, [5, -1]), lambda t: t.reshape(5, -1)),
    ("flatten", lambda t: L.flatten(t, 2), lambda t: t.reshape(-1, 5)),
    ("squeeze", lambda c: L.squeeze(c, [-1]), lambda c: c[:, 0]),
    ("unsqueeze", lambda x: L.unsqueeze(x, [0, 2]), lambda x: x[None, :, None]),
    ("transpose", lambda t: L.transpose(t, [2, 0, 1]), lambda t: t.transpose(2, 0, 1)),
    ("transpose bool", lambda m: L.transpose(m, [1, 0]), lambda m: m.T),
    ("concat", lambda x, c, i: L.concat([x, c, i, x], 1), lambda x, c, i: np.hstack([x, c, i, x])),
    ("concat batch", lambda x, Square: L.concat([x, Square, x]),
     lambda x, Square: np.vstack([x, Square, x])),
    ("concat uint8", lambda q, m: L.concat([q, m], 1), lambda q, m: np.hstack([q, m])),
    ("stack", lambda x, y: L.stack([x, y], -1), lambda x, y: np.stack([x, y], -1)),
    ("split", lambda t: L.split(t, 3, 1)[2], lambda t: t[:, 2:]),
    ("split sections", lambda x: L.split(x, [1, -1, 2])[1], lambda x: x[:, 1:3]),
    ("split batch", lambda x, y: L.split(L.concat([x, y]), 2, 0)[1] * x, lambda x, y: y * x),
    ("unstack", lambda t: L.unstack(t, 1)[1], lambda t: t[:, 1]),
    ("slice", lambda t: L.slice(t, [1, 2], [1, -4], [99, -1]), lambda t: t[:, 1:, -4:-1]),
    same("slice subscript", lambda t: t[::-1, -1, None, 1:4]),
    same("slice last row", lambda t: t[-1, ..., 0]),
    same("slice bool", lambda m: m[::-1, 1:]),
    same("slice uint8", lambda q: q[::-1, 1:]),
    ("slice shifted", lambda x, y: L.concat([x, y])[1:] - L.concat([x, y])[:-1],
     lambda x, y: np.diff(np.vstack([x, y]), axis=0)),
    ("expand", lambda t: L.expand(t, [2, 1, 3]), lambda t: np.tile(t, [2, 1, 3])),
    ("expand uint8", lambda q: L.expand(q, [1, 2]), lambda q: np.tile(q, [1, 2])),
    ("expand_as", lambda Five, t: L.expand_as(Five, t), lambda Five, t: Five + 0 * t),
    ("reverse", lambda t: L.reverse(t, [0, 2]), lambda t: t[::-1, :, ::-1]),
    ("fill_constant", lambda: L.fill_constant([2, 3], "int64", 7), lambda: np.full((2, 3), 7)),
    ("fill_constant_batch_size_like",
     lambda x: L.fill_constant_batch_size_like(x, [2, -1], "float32", 1.5, 0, 1),
     lambda x: np.full((2, len(x)), 1.5)),
    ("zeros", lambda: L.zeros([3]), lambda: np.zeros(3)),
    ("ones", lambda: L.ones([3], "bool"), lambda: np.ones(3, bool)),
    ("zeros_like", lambda q: L.zeros_like(q), lambda q: q * 0),
    ("ones_like", lambda t: L.ones_like(t), lambda t: np.ones_like(t)),
    ("row_numbers", lambda x: L.row_numbers(x), lambda x: np.arange(len(x))),
    ("shape", lambda t: L.shape(t), lambda t: np.array(t.shape)),
    ("assign", lambda x: L.assign(x) + L.assign(np.arange(5)), lambda x: x + np.arange(5)),
]

INDICES_AND_LOSSES = [
    ("one_hot", lambda a: L.one_hot(a, 6), lambda a: np.eye(6)[a]),
    ("one_hot column", lambda col: L.one_hot(col, 5), lambda col: np.eye(5)[col[:, 0]]),
    ("pick", lambda x, col: L.pick(x, col), lambda x, col: taken(x, col)[:, 0]),
    ("pick steps", lambda t, ids: L.pick(t, ids), lambda t, ids: taken(t, ids)[..., 0]),
    ("pick computed", lambda x, y: L.pick(x, L.argmax(y, 1)),
     lambda x, y: taken(x, y.argmax(1))[:, 0]),
    ("gather", lambda t, rows: L.gather(t, rows), lambda t, rows: t[rows]),
    ("gather computed", lambda W, a: L.gather(W, 4 - a), lambda W, a: W[4 - a]),
    ("gather bool", lambda m, rows: L.gather(m, rows), lambda m, rows: m[rows]),
    ("scatter", lambda x, rows, y: L.scatter(x, rows, y),
     lambda x, rows, y: scattered(x, rows, y, True)),
    ("scatter adding", lambda Square, a, y: L.scatter(Square, a, y, overwrite=False),
     lambda Square, a, y: scattered(Square, a, y, False)),
    ("binarize", lambda x: binarize(L.stop_gradient(x)), lambda x: np.sign(x)),
    ("int_to_bit", lambda i: int_to_bit(i, 2, 3), lambda i: np.stack([i % 3, i // 3 % 3], -1)),
    ("bit_to_int", lambda ids: bit_to_int(ids, 3, 5), lambda ids: ids @ [1, 5, 25]),
    ("take_along_axis", lambda x, ids: L.take_along_axis(x, ids, 1),
     lambda x, ids: np.take_along_axis(x, ids, 1)),
    ("take_along_axis broadcast", lambda u, ids: L.take_along_axis(u, ids[:, :, None], -2),
     lambda u, ids: np.take_along_axis(u, ids[:, :, None], -2)),
    ("take_along_axis rows", lambda x, rows: L.take_along_axis(x, rows[:, None], 0),
     lambda x, rows: x[rows]),
    ("sort", lambda t: L.sort(t), lambda t: np.sort(t)),
    ("sort falling", lambda t: L.sort(t, 1, True), lambda t: -np.sort(-t, 1)),
    ("topk", lambda t: L.topk(t, 2)[0], lambda t: -np.sort(-t)[..., :2]),
    ("topk ties", lambda i: L.topk(i // 6, 4)[1],
     lambda i: np.argsort(-(i // 6), kind="stable")[:, :4]),
    on_pair("square_error_cost", lambda x, y: (x - y) ** 2),
    on_pair("mse_loss", lambda x, y: np.mean((x - y) ** 2).reshape(1)),
    on_pair("huber_loss",
            lambda x, y: np.where(abs(x - y) < 1, (x - y) ** 2 / 2, abs(x - y) - 0.5)),
    ("cross_entropy", lambda p, a: L.cross_entropy(p, a), lambda p, a: -np.log(taken(p, a))),
    ("cross_entropy soft", lambda p, y: L.cross_entropy(p, y, True),
     lambda p, y: -(y * np.log(p)).sum(1, keepdims=True)),
    ("softmax_with_cross_entropy", lambda x, col: L.softmax_with_cross_entropy(x, col),
     lambda x, col: -np.log(taken(softmax(x), col))),
    ("softmax_with_cross_entropy soft", lambda x, p: L.softmax_with_cross_entropy(x, p, True),
     lambda x, p: -(p * np.log(softmax(x))).sum(1, keepdims=True)),
    on_pair("sigmoid_cross_entropy_with_logits",
            lambda x, y: y * np.logaddexp(-x, 0) + (1 - y) * np.logaddexp(x, 0)),
    ("Normal log_prob", lambda x, p, y: L.Normal(x, p).log_prob(y),
     lambda x, p, y: np.log(np.exp(-((y - x) / p) ** 2 / 2) / (p * math.sqrt(2 * math.pi)))),
    ("Normal entropy", lambda x, p: L.Normal(x, p).entropy(),
     lambda x, p: np.log(2 * math.pi * math.e * p**2) / 2),
    ("Normal kl", lambda x, p, y: L.Normal(x, p).kl_divergence(L.Normal(y, 2.0)),
     lambda x, p, y: np.log(2 / p) + (p**2 + (x - y) ** 2) / 8 - 0.5),
    ("dropout at test", lambda x: L.dropout(x, 0.25, is_test=True), lambda x: 0.75 * x),
]

FAMILIES = {
    "activations": ACTIVATIONS, "arithmetic": ARITHMETIC, "products": PRODUCTS, "images": IMAGES,
    "reductions": REDUCTIONS, "shapes": SHAPES, "indices and losses": INDICES_AND_LOSSES,
}

# Random layers on x = [[1, 0, 3], ...], with the mean and deviation of what they draw.
RANDOM = [
    ("uniform_like", lambda x: L.uniform_like(x), 0.5, 12**-0.5),
    ("normal_like", lambda x: L.normal_like(x), 0, 1),
    ("uniform_random", lambda x: L.uniform_random([9001, 3], min=2, max=5), 3.5, 3 * 12**-0.5),
    ("gaussian_random", lambda x: L.gaussian_random([9001, 3], 2, 3), 2, 3),
    ("uniform_random_batch_size_like",
     lambda x: L.uniform_random_batch_size_like(x, [-1, 3]), 0, 3**-0.5),
    ("gaussian_random_batch_size_like",
     lambda x: L.gaussian_random_batch_size_like(x, [-1, 3], mean=-1, std=2), -1, 2),
    ("sampling_id", lambda x: L.sampling_id(x), 1.5, 0.75**0.5),
    ("dropout", lambda x: L.dropout(x[:, 0], 0.2), 0.8, 0.4),
    ("dropout upscaled",
     lambda x: L.dropout(x[:, 0], 0.2, dropout_implementation="upscale_in_train"), 1, 0.5),
    ("Normal sample", lambda x: L.Normal(x[:, :1], x[:, 2:]).sample([2]), 1, 3),
]
# fmt: on
