from __future__ import annotations

from typing import Any

import numpy as np


def np_softmax(logits: Any) -> np.ndarray:
    weights = np.exp(logits - np.max(logits, axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def np_cross_entropy(probs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """`labels` are distributions or, if their last axis has length 1, class indices."""
    if labels.shape[-1] == 1:
        return -np.log(np.take_along_axis(probs, labels, axis=-1))
    return -(labels * np.log(probs)).sum(axis=-1, keepdims=True)
