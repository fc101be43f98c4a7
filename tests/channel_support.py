"""The channel network's quantities, counted afresh from their definitions."""

import numpy as np


def distances(settings):
    places = [(r, c) for r in range(settings.rows) for c in range(settings.columns)]
    return np.array(
        [[max(abs(r - s), abs(c - d), abs(r + c - s - d)) for s, d in places] for r, c in places]
    )


def recount(busy, apart, reuse=2):
    """Interference and features, from the channels in use as [cells, channels]."""
    busy = busy.astype(float)
    interference = (apart <= reuse) @ busy
    users = ((apart >= 1) & (apart <= 2 * reuse)) @ busy
    return interference, np.column_stack([users, (interference == 0).sum(axis=1)])


def tables(observation):
    arrays = (observation[name] for name in ("busy", "interference", "features"))
    return [array.reshape(-1, array.shape[-1]) for array in arrays]
