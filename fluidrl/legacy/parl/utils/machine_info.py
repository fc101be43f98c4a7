"""Facts about this machine, found without contacting any other. fluidrl uses the CPU only."""

from __future__ import annotations

import socket

from fluidrl.legacy.unsupported import unsupported_names


def get_gpu_count() -> int:
    return 0


def is_gpu_available() -> bool:
    return False


def is_xpu_available() -> bool:
    return False


def get_ip_address() -> str:
    """The loopback address. PARL found the outward one by connecting to a public server."""
    return "127.0.0.1"


def get_free_tcp_port() -> str:
    return str(_bind(0))


def is_port_available(port: int | str) -> bool:
    try:
        _bind(int(port))
    except OSError:
        return False
    return True


def _bind(port: int) -> int:
    with socket.socket() as probe:
        probe.bind((get_ip_address(), port))
        return probe.getsockname()[1]


__getattr__ = unsupported_names(__name__)
