"""Runs the application until a signal stops it."""

from __future__ import annotations

import ipaddress
import os
import signal
import socket
import threading
import warnings

import uvicorn

from fluidrl.deploy.policy import load_policy
from fluidrl.deploy.serving.app import create_app
from fluidrl.errors import SettingsError

_SECONDS_TO_FINISH = 60


def _listen(host: str, port: int) -> socket.socket:
    # To a socket, an empty host means every address.
    if not host.strip() or not 0 <= port <= 65535:
        raise SettingsError(f"Need a host and a port from 0 to 65535, not {host!r} and {port}.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise SettingsError(f"Cannot listen on {host} port {port}: {error.strerror}.") from error
    # Connections inherit this. Without it, each answer waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve(
    folder: str | os.PathLike[str],
    host: str = "127.0.0.1",
    port: int = 8000,
    *,
    token: str | None = None,
    **limits: int,
) -> None:
    """Serve an export. On SIGTERM or Ctrl-C, finish the open requests and return."""
    app = create_app(load_policy(folder), token=token, **limits)
    config = uvicorn.Config(
        app,
        ws="none",
        log_level="warning",
        access_log=False,
        timeout_graceful_shutdown=_SECONDS_TO_FINISH,
    )
    server = uvicorn.Server(config)

    def stop(*_: object) -> None:
        server.should_exit = True

    with _listen(host, port) as listener:
        address, port = listener.getsockname()[:2]
        if token is None and not ipaddress.ip_address(address).is_loopback:
            warnings.warn(
                f"There is no token, so all who reach {address} are served.", stacklevel=2
            )
        # uvicorn raises the signal again once it has stopped, which would end the process.
        is_main = threading.current_thread() is threading.main_thread()
        stopping = (signal.SIGTERM, signal.SIGINT) if is_main else ()
        before = {number: signal.signal(number, stop) for number in stopping}
        try:
            shown = f"[{address}]" if ":" in address else address
            print(f"Serving {folder} at http://{shown}:{port}", flush=True)
            server.run([listener])
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
