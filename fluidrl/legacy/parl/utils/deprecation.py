"""The decorator that algorithms copied out of PARL still import."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any

Function = Callable[..., Any]


def deprecated(
    deprecated_in: str, removed_in: str, replace_function: str | None = None
) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        message = f"{function.__name__}: deprecated in {deprecated_in}, to go in {removed_in}."
        if replace_function:
            message += f" Use {replace_function}."

        @functools.wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            warnings.warn(message, DeprecationWarning, stacklevel=2)
            return function(*args, **kwargs)

        return wrapper

    return decorate
