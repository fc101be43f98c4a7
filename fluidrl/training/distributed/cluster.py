"""Start a private Ray on loopback, or join a cluster, and leave nothing behind."""

from __future__ import annotations

import ipaddress
import logging
import os
import secrets
import signal
import site
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, ClassVar

import psutil

from fluidrl.errors import ClusterError, SettingsError, import_extra
from fluidrl.training.distributed import watchdog
from fluidrl.training.distributed.shipping import Surroundings, stage_user_code

SECONDS_TO_REACH = 10.0
SECONDS_TO_PLACE = 10.0
SECONDS_TO_START = 120.0
_BYTES_PER_ACTOR = 100 * 2**20
# Ray puts sockets in its folder, and the system limits the length of their paths.
_LONGEST_TEMPORARY_PATH = 20
_GRPC_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0"
_CLUSTER_SWITCH = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"
# The second keeps a call after shutdown from starting a Ray with its default settings.
_ALWAYS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_AUTO_CONNECT": "0"}


def loopback_variables(home: Path) -> dict[str, str]:
    """The environment in which Ray's processes contact no other host. Fills the folder `home`.

    Without a config file Ray asks cloud metadata services where it runs, even with usage reports
    off. With the switch on, it finds its own address by probing a public one.
    """
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    # Keeps the machine's other users out of this Ray.
    (home / ".ray").mkdir(mode=0o700)
    token = home / ".ray" / "auth_token"
    token.touch(mode=0o600)
    token.write_text(secrets.token_hex(32))
    return _ALWAYS | {_CLUSTER_SWITCH: "0", "HOME": str(home), "PYTHONUSERBASE": site.getuserbase()}


class Cluster:
    """A connection to Ray, with room for `actors` more actors.

    With no `address`, it is the one that this process already has, or else a new local Ray.
    `files` go to the nodes of a joined cluster, along with the user's own modules.
    """

    # Whether this process's Ray is one that a `Cluster` started. Later ones share it.
    is_private: ClassVar[bool] = False

    def __init__(self, address: str | None, actors: int, files: Iterable[str] = ()) -> None:
        self._cleanup = ExitStack()
        try:
            self._connect(address, actors, files)
            self.surroundings = Surroundings.here(self.is_private)
            self.require_room(actors)
        except BaseException:
            self.close()
            raise

    def spawn(self, kind: type, *arguments: Any) -> Any:
        """Start an actor. Private ones reserve no CPU: environments that wait can share a core."""
        remote = self.ray.remote(num_cpus=0 if self.is_private else 1)(kind)
        return remote.remote(self.surroundings, *arguments)

    def require_room(self, actors: int) -> None:
        if self.is_private:
            return
        deadline = time.monotonic() + SECONDS_TO_PLACE
        while (free := int(self.ray.available_resources().get("CPU", 0))) < actors:
            if time.monotonic() > deadline:
                total = int(self.ray.cluster_resources().get("CPU", 0))
                raise ClusterError(
                    f"Cannot place {actors} actors: each needs a CPU, and after "
                    f"{SECONDS_TO_PLACE:g} s the Ray cluster has {free} free of {total}. "
                    "Use fewer actors, or add nodes."
                )
            time.sleep(0.2)

    def close(self) -> None:
        """Stop or leave the Ray that this object started or joined."""
        self._cleanup.close()

    def _connect(self, address: str | None, actors: int, files: Iterable[str]) -> None:
        on_loopback = address is None or _reach(address)
        with _variables(_ALWAYS):
            self.ray: Any = import_extra("ray", "ray")
        if self.ray.is_initialized():
            if address is not None:
                raise SettingsError("This process already uses Ray: leave out ray_address.")
            return
        short = len(tempfile.gettempdir()) <= _LONGEST_TEMPORARY_PATH
        scratch = tempfile.TemporaryDirectory(
            prefix="fluidrl-", dir=None if short else "/tmp", ignore_cleanup_errors=True
        )
        folder = Path(self._cleanup.enter_context(scratch))
        if on_loopback:
            # Ray reads the switch when it is imported, which the user may have done already.
            constants = self.ray._private.ray_constants
            switch = constants.ENABLE_RAY_CLUSTER
            self._cleanup.callback(setattr, constants, "ENABLE_RAY_CLUSTER", switch)
            constants.ENABLE_RAY_CLUSTER = False
        if address is None:
            self._start_private(folder, actors)
        else:
            stage_user_code(folder / "code", files)
            code = {"working_dir": str(folder / "code")} if any(folder.glob("code/*")) else None
            variables = _ALWAYS | ({_CLUSTER_SWITCH: "0"} if on_loopback else {})
            self._init(f"join Ray at {address}", variables, address=address, runtime_env=code)

    def _start_private(self, folder: Path, actors: int) -> None:
        free = psutil.virtual_memory().available
        if actors * _BYTES_PER_ACTOR > free:
            raise ClusterError(
                f"Cannot place {actors} actors on this machine: its free memory holds at most "
                f"{free // _BYTES_PER_ACTOR}. Use fewer, or join a cluster with --ray-address."
            )
        Cluster.is_private = True
        self._cleanup.callback(setattr, Cluster, "is_private", False)
        command = [sys.executable, "-P", watchdog.__file__, str(os.getpid()), str(folder)]
        guard = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
        self._cleanup.callback(guard.communicate, b"\n")
        # Ray remembers the first token that a process reads, but this one lasts for one run.
        forget_token = self.ray._raylet.AuthenticationTokenLoader.instance().reset_cache
        forget_token()
        self._cleanup.callback(forget_token)
        self._init(
            "start a local Ray",
            loopback_variables(folder),
            address="local",
            num_cpus=max(actors, 1),
            num_gpus=0,
            include_dashboard=False,
            _node_ip_address="127.0.0.1",
            _temp_dir=str(folder),
        )

    def _init(self, goal: str, variables: Mapping[str, str], **options: Any) -> None:
        handler = signal.getsignal(signal.SIGTERM)
        self._cleanup.callback(self.ray.shutdown)
        try:
            with _variables(variables):
                self.ray.init(logging_level=logging.ERROR, **options)
        except Exception as error:
            raise ClusterError(f"Cannot {goal}: {error}") from error
        finally:
            if handler is not None and threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, handler)


def _reach(address: str) -> bool:
    """Check that a cluster answers, since Ray would retry for minutes. True if on loopback."""
    host, _, port = str(address).rpartition(":")
    if not host or "/" in host or not port.isdecimal() or not 0 < int(port) < 2**16:
        raise SettingsError(f"A Ray address is the head node's HOST:PORT, not {address!r}.")
    try:
        with socket.create_connection((host.strip("[]"), int(port)), SECONDS_TO_REACH) as link:
            on_loopback = ipaddress.ip_address(link.getpeername()[0]).is_loopback
            if os.environ.get("RAY_USE_TLS", "0").lower() not in ("1", "true"):
                link.sendall(_GRPC_GREETING)
                if link.recv(9)[3:4] != b"\4":
                    raise OSError("what listens there is not Ray's head")
    except (OSError, UnicodeError) as error:
        raise ClusterError(
            f"Cannot reach a Ray cluster at {address}: {getattr(error, 'strerror', 0) or error}. "
            "Give the address that `ray start --head` printed, or none for a local Ray."
        ) from error
    return on_loopback


@contextmanager
def _variables(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
