"""Random programs with gradients, optimizer steps and weight swaps, the same for the same seed."""

import numpy as np
from program_support import weight

import fluidrl as fl
from fluidrl import layers as L

WIDTHS = (1, 2, 3, 5, 8, 17, 33)


class RandomProgram:
    """Grows a pool of values of shape [B, width]. Each `op_` method makes one from earlier ones.

    Values are kept moderate, and only fed values decide a discrete choice, so that rounding
    cannot grow into a visible difference.
    """

    def __init__(self, seed, size=14):
        self.rng = np.random.default_rng(seed)
        self.weights, self.fetches = [], []
        makers = [getattr(self, name) for name in dir(self) if name.startswith("op_")]
        with fl.program_guard(fl.Program()) as self.program:
            self.program.random_seed = seed + 1
            self.fed = [L.data(f"x{i}", [self.choice(WIDTHS)]) for i in range(3)]
            self.rows = L.data("rows", [], dtype="int64")
            self.pool = list(self.fed)
            for _ in range(self.choice([1, 2])):
                for _ in range(size):
                    self.pool.append(self.choice(makers)(self.value()))
                self.learn()
            self.fetches += [self.value() for _ in range(3)]

    def feed(self, batch):
        rng = np.random.default_rng(batch)
        arrays = {x.name: rng.standard_normal((batch, x.shape[1]), "float32") for x in self.fed}
        return {**arrays, "rows": rng.integers(0, batch, batch)}

    def choice(self, options):
        return options[self.rng.integers(len(options))]

    def value(self, width=None):
        x = self.choice(self.pool[-4:] if self.rng.random() < 0.7 else self.pool)
        return x if width in (None, x.shape[1]) else x @ self.weight(x.shape[1], width)

    def weight(self, *shape):
        known = [w for w in self.weights if w.shape == shape]
        if known and self.rng.random() < 0.5:
            return self.choice(known)
        self.weights.append(weight(self.rng.standard_normal(shape) / np.sqrt(shape[0])))
        return self.weights[-1]

    def partner(self, x):
        """Something that broadcasts against x."""
        width = x.shape[1]
        makers = [
            lambda: self.value(width),
            lambda: self.value(1),
            lambda: L.reduce_mean(self.value(), 1),
            lambda: L.mean(self.value()),
            lambda: self.weight(width)(),
            lambda: L.fill_constant([1], "float32", 0.7),
        ]
        return self.choice(makers)()

    def learn(self):
        terms = [L.mean(L.sin(x)) for x in self.pool[-5:]]
        loss = L.sums(terms) + L.mean(self.value() * self.weight(1))
        between = self.value()
        found = fl.gradients(loss, [between, self.fed[0]])
        clip = self.choice([None, fl.clip.GradientClipByGlobalNorm(0.3)])
        optimizers = [
            fl.optimizer.SGD(0.05, grad_clip=clip, regularization=fl.regularizer.L2Decay(0.1)),
            fl.optimizer.Momentum(0.05, 0.5, grad_clip=clip),
            fl.optimizer.Adam(0.02, epsilon=0.01, grad_clip=clip),
            fl.optimizer.RMSProp(0.01, epsilon=0.01, grad_clip=clip),
        ]
        _, gradient = self.choice(self.choice(optimizers).minimize(loss))
        self.fetches += [loss, gradient, *(g for g in found if g is not None)]
        first = self.choice(self.weights)
        second = self.weight(*first.shape)
        old, other = first(), second()
        turned = L.reshape(L.transpose(other, list(range(other.ndim))[::-1]), first.shape)
        shifted = L.concat([other[1:], other[:1]]) if other.shape[0] > 1 else other
        mixed = [other, turned, shifted, L.reverse(other, 0), other - L.mean(other)]
        L.assign(self.choice(mixed), first)
        L.assign(old, second)
        self.fetches.append(old)

    def op_function(self, x):
        functions = [L.tanh, L.sigmoid, L.relu, L.softplus, L.sin, L.cos, L.erf, L.abs, L.elu]
        functions += [L.leaky_relu, L.gelu, L.softsign, L.swish, L.stop_gradient]
        return self.choice(functions)(x + 0.137)

    def op_positive_function(self, x):
        functions = [L.log, L.sqrt, L.log1p, L.reciprocal, L.exp, L.expm1, lambda p: p**1.5]
        return self.choice([*functions, lambda p: p ** L.tanh(x)])(L.sigmoid(x) + 0.5)

    def op_arithmetic(self, x):
        y = self.partner(x)
        x, y = self.choice([(x, y), (y, x)])
        functions = [L.elementwise_add, L.elementwise_sub, lambda a, b: a * L.tanh(b)]
        functions += [lambda a, b: a / (b * b + 1), lambda a, b: L.clip(a, -0.613, 0.829) + b]
        functions += [lambda a, b: L.elementwise_max(a, b + 0.173)]
        functions += [lambda a, b: L.elementwise_min(a + 0.119, b)]
        return self.choice(functions)(x, y)

    def op_dense(self, x):
        width = self.choice(WIDTHS)
        if self.choice([True, False]):
            return L.matmul(x, self.weight(width, x.shape[1]), transpose_y=True, alpha=0.5)
        return x @ self.weight(x.shape[1], width) + self.weight(width)

    def op_attention(self, x):
        scores = L.matmul(L.tanh(x), self.value(x.shape[1]), transpose_y=True, alpha=0.2)
        return L.softmax(scores) @ self.value()

    def op_stacked_product(self, x):
        left = L.stack([x, self.value(x.shape[1])], 1)
        right = L.tanh(L.stack([self.value(x.shape[1]) for _ in range(3)], 2))
        return L.flatten(left @ right) / x.shape[1]

    def op_reduce(self, x):
        reduce = self.choice([L.reduce_mean, L.logsumexp, L.reduce_max, L.reduce_min])
        # Separates values that are equal but for rounding.
        spread = x + self.weight(x.shape[1]) + self.choice(self.fed)[:, :1]
        reduced = reduce(spread, self.choice([0, 1, [0, 1]]), keep_dim=True)
        return L.tanh(x - reduced)

    def op_along_axis(self, x):
        function = self.choice([L.softmax, L.log_softmax, lambda v, axis: L.cumsum(v / 9, axis)])
        return L.softsign(function(x, self.choice([0, 1])))

    def op_rearrange(self, x):
        width = x.shape[1]
        start = int(self.rng.integers(width))
        cube = L.stack([x, self.value(width), x], self.choice([1, 2]))
        makers = [
            lambda: x[:, start:],
            lambda: x[:, : start + 1],
            lambda: L.reverse(x, self.choice([0, 1, [0, 1]])),
            lambda: L.concat([self.value(), x], 1),
            lambda: L.expand(x[:, :3], [1, 2]),
            lambda: L.reshape(L.transpose(x, [1, 0]), [-1, width]),
            lambda: L.flatten(L.transpose(cube, [0, 2, 1]))[:, 1:40],
            lambda: L.reduce_mean(L.transpose(cube, [2, 0, 1]) * x[None, :, :1], 0),
            lambda: L.concat([x, self.value(width)[:1]])[1:],
            lambda: L.split(L.concat([x, self.value(width)]), 2, 0)[1],
            lambda: x - x[-1:],
        ]
        return self.choice(makers)()

    def op_index(self, x):
        width, fed = x.shape[1], self.choice(self.fed)
        column = (L.argmax(fed, 1) + self.rows) % width
        makers = [
            lambda: L.gather(x, self.rows),
            lambda: L.gather(self.weight(width, 3), column),
            lambda: L.scatter(x, self.rows, self.value(width), overwrite=self.choice([0, 1])),
            lambda: L.unsqueeze(L.pick(x, column), 1),
            lambda: L.one_hot(column, width) - x,
            lambda: L.softmax_with_cross_entropy(x, column),
            lambda: L.topk(fed, min(2, fed.shape[1]))[0] * x[:, :1],
            lambda: L.where(fed[:, :1] > 0, x, self.partner(x)),
        ]
        return self.choice(makers)()

    def op_other_types(self, x):
        fed = self.choice(self.fed)
        whole = L.reduce_sum(L.cast(fed * 2, "int32") // 2 + (fed > 0), 1)
        return L.cast(L.tanh(L.cast(x, "float64") + whole / 8), "float32")

    def op_noise(self, x):
        return self.choice([lambda: L.dropout(x, 0.3), lambda: x + L.normal_like(x)])()

    def op_normalise(self, x):
        return self.choice([L.batch_norm, L.layer_norm])(epsilon=0.1)(x)
