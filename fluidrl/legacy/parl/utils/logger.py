"""Messages to standard output and, after `set_dir`, to `log.log`. Nothing is ever deleted."""

from __future__ import annotations

import logging
import os
import sys
import time
from logging import CRITICAL, DEBUG, ERROR, INFO, WARNING
from pathlib import Path

from fluidrl.legacy.unsupported import unsupported_names

__all__ = [
    "debug", "info", "warning", "warn", "error", "critical", "exception",
    "DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL", "set_level", "setLevel",
    "set_dir", "auto_set_dir", "get_dir", "add_stdout_handler", "remove_handler",
]  # fmt: skip

_LABELS = {DEBUG: "DEBUG ", WARNING: "WRN ", ERROR: "ERR ", CRITICAL: "ERR "}


class _Formatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        when = self.formatTime(record, "%m-%d %H:%M:%S")
        where = f"{record.threadName} @{record.filename}:{record.lineno}"
        return f"[{when} {where}] {_LABELS.get(record.levelno, '')}{record.message}"


_logger = logging.getLogger("PARL")
_logger.propagate = False
_logger.setLevel(DEBUG)
_folder: str | None = None
_file: logging.Handler | None = None

debug, info, warning, warn = _logger.debug, _logger.info, _logger.warning, _logger.warning
error, critical, exception = _logger.error, _logger.critical, _logger.exception
set_level = setLevel = _logger.setLevel
remove_handler = _logger.removeHandler


def _add(handler: logging.Handler) -> logging.Handler:
    handler.setFormatter(_Formatter())
    _logger.addHandler(handler)
    return handler


def add_stdout_handler() -> logging.Handler:
    return _add(logging.StreamHandler(sys.stdout))


def set_dir(dirname: str | os.PathLike[str]) -> None:
    """Also log to `dirname/log.log`, after whatever it already holds."""
    global _folder, _file
    Path(dirname).mkdir(parents=True, exist_ok=True)
    opened = logging.FileHandler(Path(dirname, "log.log"), encoding="utf-8")
    if _file is not None:
        remove_handler(_file)
        _file.close()
    _folder, _file = os.fspath(dirname), _add(opened)


def auto_set_dir(action: str | None = None) -> str:
    """Log to `train_log/SCRIPT`. If that is in use, "n" picks a new folder and "q" raises."""
    script = Path(getattr(sys.modules["__main__"], "__file__", "")).stem
    folder = os.path.normpath(os.path.join("train_log", script))
    if os.path.isdir(folder) and os.listdir(folder):
        if action == "n":
            folder += time.strftime("%m%d-%H%M%S")
        elif action not in (None, "k", "d"):
            raise FileExistsError(f"The log folder {folder} is not empty.")
    set_dir(folder)
    return folder


def get_dir() -> str | None:
    return _folder


add_stdout_handler()
__getattr__ = unsupported_names(__name__)
