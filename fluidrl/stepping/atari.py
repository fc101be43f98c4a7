"""Atari games: the usual preparation, and seeded resets that do not load the ROM again."""

from __future__ import annotations

import importlib.util
from typing import Any

import gymnasium as gym

from fluidrl.errors import SettingsError, import_extra

# With one of these the user has chosen what is seen, so nothing is prepared.
_OWN_OBSERVATIONS = {"obs_type", "frameskip", "sound_obs"}
_NOOPS, _SIDE = 30, 84


def register_games(env_id: str) -> None:
    """ale_py has older ids too, such as Pong-v4, which only its import makes known."""
    is_atari = env_id.startswith("ALE/") or "NoFrameskip-" in env_id
    if is_atari or ("/" not in env_id and importlib.util.find_spec("ale_py")):
        ale = import_extra("ale_py", "atari")
        ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)


def make_game(make: Any, options: dict[str, Any], registered: dict[str, Any]) -> gym.Env:
    """`make` takes the options. `registered` are those of the id."""
    stickiness = (registered | options).get("repeat_action_probability", 0.25)
    if not isinstance(stickiness, int | float) or not 0 <= stickiness <= 1:
        raise SettingsError(f"repeat_action_probability must be from 0 to 1, not {stickiness!r}.")
    options = options | {"repeat_action_probability": 0.0}
    side, rows = options.pop("screen_size", None), options.pop("screen_rows", None)
    is_raw = any(options.get(name) not in (None, False) for name in _OWN_OBSERVATIONS)
    if isinstance(options.get("frameskip"), list):
        options["frameskip"] = tuple(options["frameskip"])
    if is_raw and (side, rows) != (None, None):
        raise SettingsError("screen_size and screen_rows apply only to the usual, grey frames.")
    if not is_raw:
        import_extra("cv2", "atari")
        options |= {"frameskip": 1, "obs_type": "grayscale"}
    game: Any = (env := make(options)).unwrapped
    game.ale = _Emulator(game, stickiness)
    game.load_game = game.ale.start_again
    if is_raw:
        return env
    can_wait = game.get_action_meanings()[0] == "NOOP" and not game.continuous
    # The wrapper fetches the two screens in four that it needs, and drops those of the game.
    screen = game._get_obs()
    game._get_obs = lambda: screen
    return _Frames(env, _NOOPS * can_wait, _SIDE if side is None else side, rows)


class _Frames(gym.wrappers.AtariPreprocessing):
    """The usual preparation, of only the screen's `rows` from the first to before the second."""

    def __init__(self, env: gym.Env, noop_max: int, side: Any, rows: Any) -> None:
        height = (env.observation_space.shape or (0,))[0]
        if type(side) is not int or not 8 <= side <= height:
            raise SettingsError(f"screen_size is a whole number from 8 to {height}, not {side!r}.")
        rows = (0, height) if rows is None else rows
        is_pair = isinstance(rows, list | tuple) and [*map(type, rows)] == [int, int]
        if not is_pair or not 0 <= rows[0] < rows[1] <= height:
            raise SettingsError(f"screen_rows is two rising rows from 0 to {height}, not {rows!r}.")
        super().__init__(env, noop_max=noop_max, screen_size=side)
        self._rows = slice(*rows)

    def _get_obs(self) -> Any:
        screens = self.obs_buffer
        self.obs_buffer = [screen[self._rows] for screen in screens]
        try:
            return super()._get_obs()
        finally:
            self.obs_buffer = screens


class _Emulator:
    """Stands in for a game's emulator, whose own generator only loading a ROM can seed.

    That takes a tenth of a second. Here sticky actions are drawn from the game's `np_random`, so
    the emulator is deterministic, and going back to its first state is enough.
    """

    def __init__(self, game: Any, stickiness: float) -> None:
        self._game, self._ale, self._stickiness = game, game.ale, stickiness
        # What a console's memory holds at first depends on the seed of the load.
        game.seed_game(0)
        game.load_game()
        self._ale.reset_game()
        self._first = self._ale.cloneState(include_rng=True)
        self._idle = self._held = (self._ale.getLegalActionSet()[0], 1.0)

    def __getattr__(self, name: str) -> Any:
        found = vars(self)[name] = getattr(vars(self)["_ale"], name)
        return found

    def start_again(self) -> None:
        self._ale.restoreState(self._first)

    def reset_game(self) -> None:
        self._held = self._idle
        self._ale.reset_game()

    def act(self, action: Any, strength: float = 1.0) -> float:
        if self._game.np_random.random() >= self._stickiness:
            self._held = action, strength
        return self._ale.act(*self._held)
