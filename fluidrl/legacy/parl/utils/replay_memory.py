"""PARL's ring of transitions. Programs read its arrays and seed it with `np.random.seed`."""

from __future__ import annotations

import os
import zipfile
from typing import Any

import numpy as np

from fluidrl.errors import StorageError
from fluidrl.storage import atomic_file

_FIELDS = ("obs", "action", "reward", "next_obs", "terminal")


class ReplayMemory:
    """An `act_dim` of 0 means discrete actions."""

    def __init__(self, max_size: int, obs_dim: int, act_dim: int) -> None:
        self.max_size, self.obs_dim, self.act_dim = int(max_size), obs_dim, act_dim
        rows = self.max_size
        self.obs = np.zeros((rows, obs_dim), "float32")
        self.next_obs = np.zeros((rows, obs_dim), "float32")
        self.action = np.zeros((rows, act_dim), "float32") if act_dim else np.zeros(rows, "int32")
        self.reward, self.terminal = np.zeros(rows, "float32"), np.zeros(rows, bool)
        self._curr_size = self._curr_pos = 0

    def append(self, obs: Any, act: Any, reward: Any, next_obs: Any, terminal: Any) -> None:
        # A slice also takes an array of one value, which NumPy no longer treats as a number.
        row = slice(self._curr_pos, self._curr_pos + 1)
        self.obs[row], self.action[row], self.next_obs[row] = obs, act, next_obs
        self.reward[row], self.terminal[row] = reward, terminal
        self._curr_size = min(self._curr_size + 1, self.max_size)
        self._curr_pos = row.stop % self.max_size

    def make_index(self, batch_size: int) -> np.ndarray:
        if not self._curr_size:
            raise ValueError("Cannot sample from an empty ReplayMemory.")
        return np.random.randint(self._curr_size, size=batch_size)

    def sample_batch_by_index(self, batch_idx: Any) -> tuple[np.ndarray, ...]:
        return tuple(getattr(self, name)[batch_idx] for name in _FIELDS)

    def sample_batch(self, batch_size: int) -> tuple[np.ndarray, ...]:
        return self.sample_batch_by_index(self.make_index(batch_size))

    def size(self) -> int:
        return self._curr_size

    def __len__(self) -> int:
        return self._curr_size

    def save(self, pathname: str | os.PathLike[str]) -> None:
        arrays = {name: getattr(self, name) for name in _FIELDS}
        with atomic_file(os.fspath(pathname).removesuffix(".npz") + ".npz") as file:
            np.savez(file, other=np.array([self._curr_size, self._curr_pos], "int32"), **arrays)

    def load(self, pathname: str | os.PathLike[str]) -> None:
        """Of a larger memory, keep the first rows."""
        try:
            with open(pathname, "rb") as file, np.load(file, allow_pickle=False) as stored:
                size, position = map(int, stored["other"])
                size = min(size, self.max_size)
                arrays = {name: stored[name][:size] for name in _FIELDS}
        except (ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise StorageError(f"{pathname} is not a saved ReplayMemory: {error}") from error
        for name, array in arrays.items():
            if array.shape != (wanted := (size, *getattr(self, name).shape[1:])):
                raise StorageError(f"{pathname} holds {name} as {array.shape}, not as {wanted}.")
        for name, array in arrays.items():
            getattr(self, name)[:size] = array
        self._curr_size = size
        self._curr_pos = size if size < self.max_size else min(position, size - 1)
