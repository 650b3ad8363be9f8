"""A server as a child process of this program."""

from __future__ import annotations

import atexit
import base64
import dataclasses
import functools
import hashlib
import importlib
import json
import os
import pickle
import pkgutil
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import warnings
from collections.abc import Mapping
from contextlib import suppress
from importlib.machinery import PathFinder
from typing import Any

import cloudpickle
import gymnasium
from typing_extensions import Self

from gymwire._pickling import pickle_definition
from gymwire._portable import IS_WINDOWS, after_fork_in_child, module_command
from gymwire.errors import InvalidRequest, Unavailable
from gymwire.v1 import environments_pb2 as env_pb

_START_SECONDS = 180
_GUEST_PREFIX = "local/#guest-"
_ADAPTERS = "local/#adapters"
# Each is the name of a package and a slash. What follows is an id of that package, and may hold a colon.
_BRIDGED_PREFIXES = ("gem/", "textarena/")
# A server stops within a few seconds, but gives videos a minute more to be written.
_STOP_SECONDS = 65
_running: dict[str, Server] = {}
_implicit: Server | None = None
_guard = threading.Lock()


class Server:
    """A server that runs as a child of this program. Get one from `serve`.

    It stops when it is closed, or when this program ends in any way.

    Attributes:
        address: Where clients reach it.
    """

    def __init__(self, settings: dict[str, Any], config: str | os.PathLike[str] | None = None) -> None:
        if IS_WINDOWS:
            raise Unavailable(
                "a server cannot run on Windows: start one in WSL or a container, and give its address"
            )
        # A socket's path must be short.
        self._folder = tempfile.mkdtemp(
            prefix="gymwire-", dir=None if len(tempfile.gettempdir()) < 70 else "/tmp"
        )
        if settings.keys() & {"host", "port"}:
            settings = {"host": "127.0.0.1", "port": 0, **settings}
        else:
            settings = {"host": f"unix:{self._folder}/socket", **settings}
        self._token: str | None = settings.get("token")
        self._shared: dict[tuple[int, str], bytes] = {}
        self._namesakes: dict[str, dict[bytes, int]] = {}
        self._lock = threading.Lock()
        self._pipe, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [*module_command("gymwire_server.embedded"), str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                # Ctrl-C is for the program, which may want to go on using the server.
                start_new_session=True,
            )
        self._owner = os.getpid()
        self.address = ""
        try:
            self._pipe.settimeout(_START_SECONDS)
            hello = {
                "settings": {"log_level": "warning", **settings},
                "config": config,
                "path": _path(),
                "folder": self._folder,
            }
            if "error" in (answer := self._tell(hello)):
                raise InvalidRequest(answer["error"])
        except BaseException:
            self.close()
            raise
        self.address = answer["address"]
        _running[self.address] = self

    @property
    def pid(self) -> int:
        """The process id of the server's front."""
        return self._process.pid

    def close(self) -> None:
        """Stops the server and its workers. Its pools are lost."""
        _running.pop(self.address, None)
        self._pipe.close()
        if self._owner == os.getpid():
            self._process.send_signal(signal.SIGINT if self.address else signal.SIGKILL)
            try:
                self._process.wait(_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                self._process.kill()
                self._process.wait()
            shutil.rmtree(self._folder, ignore_errors=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<gymwire.Server at {self.address}>"

    def _tell(self, message: Any) -> Any:
        try:
            self._pipe.sendall(json.dumps(message, default=os.fspath).encode() + b"\n")
            with self._pipe.makefile() as lines:
                return json.loads(lines.readline())
        except TypeError as error:
            raise InvalidRequest(f"a setting must be plain data: {error}") from None
        except (OSError, ValueError):
            raise Unavailable(
                "the embedded server has stopped; its last words are on standard error"
            ) from None

    def _share_environment(self, kind: int, env_id: Any) -> Any:
        """Sends this program's registration of an id, or a class that has none. Gives the id to ask for."""
        if self._share_bridged_id(kind, env_id):
            return env_id
        if isinstance(env_id, str) and ":" in env_id and not env_id.startswith(_BRIDGED_PREFIXES):
            env_id = _imported(kind, env_id)
        if isinstance(env_id, str):
            spec = _registered(kind, env_id)
            if spec is None or env_id.startswith("gymwire/"):
                return env_id
        elif callable(env_id):
            name = self._name_for(env_id)
            spec, env_id = _spec_class(kind)(name, env_id), name
        else:
            return env_id
        for name in ("entry_point", "vector_entry_point"):
            code = getattr(spec, name, None)
            if isinstance(code, str) and _is_private(code.partition(":")[0]):
                spec = dataclasses.replace(spec, **{name: pkgutil.resolve_name(code)})
        self._share(kind, env_id, _pickled(spec, spec.entry_point, env_id))
        return env_id

    def _share_bridged_id(self, kind: int, env_id: Any) -> bool:
        """Sends an id of GEM or TextArena, and gives False for any other.

        That allows it even if it is one that a server refuses its clients, since this program could as well
        run it locally. If this program has registered it with that package, the registration goes along.
        """
        if (
            not isinstance(env_id, str)
            or not env_id.startswith(_BRIDGED_PREFIXES)
            or _registered(kind, env_id)
        ):
            return False
        package, _, name = env_id.partition("/")
        spec = getattr(sys.modules.get(f"{package}.envs.registration"), "ENV_REGISTRY", {}).get(name)
        code = getattr(spec, "entry_point", None)
        if isinstance(code, str) and _is_private(code.partition(":")[0]):
            code = pkgutil.resolve_name(code)
            spec = dataclasses.replace(spec, entry_point=code)  # type: ignore[type-var]
        self._share(kind, env_id, _pickled((env_id, spec), code, env_id))
        return True

    def _share_guest(self, kind: int, env_id: Any, python: str) -> str:
        """Sends an id with the interpreter that is to run it. Gives the id to ask for."""
        if not isinstance(env_id, str):
            raise InvalidRequest(f'another interpreter takes an id or "module:Name", and not {env_id!r}')
        if os.sep in python:
            python = os.path.abspath(os.path.expanduser(python))
        script = getattr(sys.modules.get("__main__"), "__file__", None)
        path = [os.getcwd()]
        # The folder of an installed program, such as pytest, holds this Python's own modules.
        if script and not os.path.abspath(script).startswith((sys.prefix, sys.base_prefix)):
            path.append(os.path.dirname(os.path.abspath(script)))
        definition = json.dumps([env_id, python, path]).encode()
        name = f"{_GUEST_PREFIX}{hashlib.sha256(definition).hexdigest()[:16]}"
        self._define(kind, name, definition)
        return name

    def _name_for(self, maker: Any) -> str:
        """Forks and snapshots go by the id, so makers of one name, as all lambdas are, each get their own."""
        name = re.sub(r"\W", "", getattr(maker, "__name__", "env"))
        # A class that is defined anew, as in a notebook, keeps its id; those that a function makes do not.
        if isinstance(maker, type) and "<locals>" not in maker.__qualname__:
            mark = f"{maker.__module__}:{maker.__qualname__}".encode()
        else:
            mark = hashlib.sha256(_pickled(maker, maker, name, with_file_names=False)).digest()
        with self._lock:
            namesakes = self._namesakes.setdefault(name, {})
            number = namesakes.setdefault(mark, len(namesakes) + 1)
        return f"local/{name}-v0" if number == 1 else f"local/{name}.{number}-v0"

    def _share_wrapper(self, wrapper: Any, keywords: Mapping[str, Any]) -> str:
        name = getattr(wrapper, "__qualname__", type(wrapper).__name__)
        definition = functools.partial(wrapper, **keywords)
        payload = _pickled(definition, wrapper, name)
        # The name goes into snapshots, where it must tell one function or set of arguments from another.
        if keywords or not isinstance(wrapper, type):
            if isinstance(wrapper, type):
                mark = cloudpickle.dumps(dict(keywords))
            else:
                mark = _pickled(definition, wrapper, name, with_file_names=False)
            name += f"#{hashlib.sha256(mark).hexdigest()[:8]}"
        self._share(env_pb.KIND_UNSPECIFIED, f"local/{name}", payload)
        return f"local/{name}"

    def _share_adapters(self) -> None:
        """Sends what this program has passed to `gymwire_server.register_adapter`."""
        # If the program has not imported that module, it has registered nothing.
        registry = sys.modules.get("gymwire_server.snapshot_methods.adapters")
        pickled = []
        for cls, adapter in registry.registered_adapters() if registry else ():
            _send_by_value_if_private(cls)
            try:
                pickled.append((cls.__name__, _pickled((cls, adapter), type(adapter), "it")))
            except InvalidRequest as error:
                warnings.warn(f"the adapter for {cls.__name__} is not used: {error}", stacklevel=2)
        if pickled:
            self._share(env_pb.KIND_UNSPECIFIED, _ADAPTERS, pickle.dumps(pickled))

    def _share(self, kind: int, name: str, payload: bytes) -> None:
        self._define(kind, name, pickle.dumps((_path(), os.getcwd(), payload)))

    def _define(self, kind: int, name: str, definition: bytes) -> None:
        with self._lock:
            if self._shared.get((kind, name)) != definition:
                self._tell([kind, name, base64.b64encode(definition).decode()])
                self._shared[kind, name] = definition


def _path() -> list[str]:
    return [os.path.abspath(entry) for entry in sys.path]


def _spec_class(kind: int) -> Any:
    if kind == env_pb.KIND_SINGLE_AGENT:
        return gymnasium.envs.registration.EnvSpec
    from pettingzoo.env_registry.spec import EnvSpec

    return EnvSpec


def _imported(kind: int, env_id: str) -> Any:
    """For "module:Name": the id that importing the module registers, or else the module's class of that name."""
    module_name, _, name = env_id.partition(":")
    try:
        module = importlib.import_module(module_name)
    except (ImportError, ValueError, TypeError) as error:
        problem = f"cannot import {module_name!r} for the id {env_id!r}: {error}"
        raise InvalidRequest(f"{problem}. If it is an id of GEM, write {'gem/' + env_id!r}") from error
    # Without its version, a name such as "Pendulum" would also find another package's id.
    is_exact_id = getattr(_registered(kind, name), "id", None) == name
    if not is_exact_id and callable(getattr(module, name, None)):
        return getattr(module, name)
    return name


def _registered(kind: int, env_id: str) -> Any:
    name = {env_pb.KIND_PARALLEL: "parallel_registry", env_pb.KIND_TURN_BASED: "aec_registry"}.get(kind)  # type: ignore[call-overload]
    registry = getattr(sys.modules.get("pettingzoo"), name, {}) if name else gymnasium.registry
    if env_id in registry:
        return registry[env_id]
    versions = [spec for known, spec in registry.items() if known.rpartition("-v")[0] == env_id]
    return max(versions, key=lambda spec: spec.version or 0, default=None)


def _is_private(module_name: str) -> bool:
    """Whether this program has a module that another process could not import by that name."""
    module = sys.modules.get(module_name)
    if module is None or module_name == "__main__":
        return module is not None
    return (
        getattr(module, "__spec__", None) is None
        or PathFinder.find_spec(module_name.partition(".")[0]) is None
    )


def _send_by_value_if_private(code: Any) -> None:
    module_name = getattr(code, "__module__", None)
    if isinstance(module_name, str) and module_name != "__main__" and _is_private(module_name):
        with suppress(ValueError):
            cloudpickle.register_pickle_by_value(sys.modules[module_name])


def _pickled(definition: Any, code: Any, name: str, with_file_names: bool = True) -> bytes:
    _send_by_value_if_private(code)
    try:
        return pickle_definition(definition, with_file_names)
    except Exception as error:
        raise InvalidRequest(f"{name} cannot be sent to the embedded server: {error}") from error


def serve(*, config: str | os.PathLike[str] | None = None, **settings: Any) -> Server:
    """Starts a server, which also offers the environments that this program has registered.

    It listens on a Unix socket that only this user can reach, unless it is given a `host` or a `port`.

    Args:
        config: A TOML file of settings.
        **settings: Any setting of `gymwire serve`, such as `imports=["my_envs.py"]` or `workers=2`.

    Returns:
        The running server. Pass its `address` to `connect` or `make`.

    Raises:
        InvalidRequest: A setting is unknown or invalid.
        Unavailable: The server stopped while it was starting, or this is Windows, where none can run.
    """
    return Server(settings, config)


def implicit_server() -> Server:
    """The server for calls that give no address. It trusts this program with files, as a local environment would."""
    global _implicit  # noqa: PLW0603
    with _guard:
        if _implicit is None or _implicit._process.poll() is not None:
            unset = dict.fromkeys(
                ("token", "tls_cert", "tls_key", "tls_client_ca", "health_port", "metrics_port")
            )
            # The lease is long because a debugger stops heartbeats too.
            _implicit = Server({**unset, "tenants": {}, "allow_files": ["*"], "lease_seconds": 7 * 86400})
        return _implicit


def local_server(address: str) -> Server | None:
    return _running.get(address)


def treat_as_remote(server: Server) -> None:
    """Stops this program from importing modules for the server, and from sending it classes and ids to allow."""
    _running.pop(server.address, None)


def definitions_for(address: str, spec: env_pb.EnvironmentSpec) -> list[bytes]:
    """What this program has sent the server at `address`, for it to build `spec`. Empty unless it is embedded."""
    if (server := local_server(address)) is None:
        return []
    names = [*(wrapper.name for wrapper in spec.wrappers), _ADAPTERS]
    keys = [(spec.kind, spec.id), *((env_pb.KIND_UNSPECIFIED, name) for name in names)]
    return [server._shared[key] for key in keys if key in server._shared]


def _forget_all() -> None:
    """A forked child starts its own server, and must not keep its parent's alive."""
    global _implicit, _guard
    _implicit, _guard = None, threading.Lock()
    _close_all()


def _close_all() -> None:
    for server in list(_running.values()):
        server.close()


after_fork_in_child(_forget_all)
atexit.register(_close_all)
