"""The window behind `render()`."""

from __future__ import annotations

import functools
import os
import sys
import warnings
from collections.abc import Callable
from typing import Any

_DISPLAY_VARIABLES = ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER")
_INVISIBLE_DRIVERS = ("offscreen", "dummy")


class _Window:
    def __init__(self) -> None:
        if sys.platform == "linux" and not any(map(os.environ.get, _DISPLAY_VARIABLES)):
            raise RuntimeError("there is no display")
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        import pygame

        pygame.display.init()
        chosen = os.environ.get("SDL_VIDEODRIVER")
        if not chosen and pygame.display.get_driver() in _INVISIBLE_DRIVERS:
            raise RuntimeError("the display cannot be opened")
        self._pygame, self._clock = pygame, pygame.time.Clock()

    def show(self, frame: Any, rate: float) -> None:
        display = self._pygame.display
        picture = self._pygame.surfarray.make_surface(frame.swapaxes(0, 1))
        display.init()  # closing any environment shuts the display down
        screen = display.get_surface()
        if screen is None or screen.get_size() != picture.get_size():
            screen = display.set_mode(picture.get_size())
        screen.blit(picture, (0, 0))
        self._pygame.event.pump()
        display.flip()
        self._clock.tick(rate)


@functools.cache
def _window() -> _Window | None:
    try:
        return _Window()
    except (ImportError, RuntimeError) as error:
        warnings.warn(f"render() shows nothing: {error}.", stacklevel=1)
        return None


def show(draw: Callable[[], Any], rate: float) -> bool:
    """Show the picture that `draw` returns. With no window, warn once and draw nothing."""
    window = _window()
    if window is None or (frame := draw()) is None:
        return False
    window.show(frame, rate)
    return True
