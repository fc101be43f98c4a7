"""Only the four square-weight products of an update, in NumPy's OpenBLAS: a floor for its time."""

import numpy as np


def build(problem):
    weight = problem.layers[1][0]
    target, gradient = weight.copy(), np.empty_like(weight)
    hidden = np.ones((len(problem.batch["obs"]), len(weight)), "f")
    incoming, result = hidden.copy(), hidden.copy()

    def learn(batch):
        np.matmul(hidden, target, out=result)
        np.matmul(hidden, weight, out=result)
        np.matmul(incoming, weight.T, out=result)
        np.matmul(hidden.T, incoming, out=gradient)
        return 0.0

    return None, learn
