"""The server's settings, from defaults, a TOML file, GYMWIRE_* variables and flags, in rising priority."""

from __future__ import annotations

import difflib
import json
import os
import re
import sys
import typing
import unicodedata
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    SecretStr,
    TypeAdapter,
    ValidationError,
)

from gymwire_server.config_files import SettingsError as SettingsError
from gymwire_server.config_files import read_text as read_text
from gymwire_server.worker_settings import WorkerSettings

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

PREFIX = "GYMWIRE_"
# Read by the client or the CLI, so they are not misspelt settings.
_OTHER_VARIABLES = (
    "address",
    "config",
    "transport",
    "tls_ca",
    "tls_client_cert",
    "tls_client_key",
    "tls_server_name",
)
MIB = 1 << 20


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("it must be a number, not true or false")
    return value


def _size(value: Any) -> Any:
    if not isinstance(value, str):
        return _number(value)
    # Pydantic would read the "1" of "1,000" and drop the rest, and "M" means two sizes.
    # "512Mi" is how Kubernetes spells it.
    value = re.sub(r"(?<=[KMGT]i)$", "B", value)
    if re.fullmatch(r"\d+|\d+(\.\d+)? ?([kmgt]i?)?b", value, re.IGNORECASE):
        return int(TypeAdapter(ByteSize).validate_python(value))
    raise ValueError("it must be a number of bytes, or a size such as 512MiB or 2GB")


def _room_for_a_worker(size: int) -> int:
    if size < 64 * MIB:
        raise ValueError(f"{size} bytes are too few, since an idle worker needs nearly 64MiB")
    return size


def _token(token: SecretStr) -> SecretStr:
    text = token.get_secret_value()
    if not (text.isascii() and text.isprintable() and text == text.strip()):
        raise ValueError("a token must be printable ASCII, with no space at either end")
    return token


Count = Annotated[int, Field(ge=1), BeforeValidator(_number)]
Size = Annotated[int, Field(ge=1), BeforeValidator(_size)]
Port = Annotated[int, Field(ge=0, le=65535), BeforeValidator(_number)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_number)]
Secret = Annotated[SecretStr, Field(min_length=1)]
Token = Annotated[Secret, AfterValidator(_token)]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)


class Tenant(_Strict):
    """One of several tokens, with its own pools, snapshots and quota."""

    token: Token
    max_pools: Count | None = None
    max_slots: Count | None = None
    max_snapshot_bytes: Size | None = None


class Preset(_Strict):
    """An environment that the operator has set up, which clients make by name."""

    id: Annotated[str, Field(min_length=1)]
    arguments: dict[str, Any] = {}
    wrappers: list[str | tuple[str, dict[str, Any]]] = []
    allow_arguments: list[str] = ["render_mode"]
    python: Annotated[str, Field(min_length=1)] | None = None


class Settings(_Strict):
    # The docstrings below are the flags' help.
    model_config = ConfigDict(use_attribute_docstrings=True)

    host: str = "127.0.0.1"
    """The address to listen on, or unix:PATH for a Unix socket."""
    port: Port = 50051
    """The TCP port; 0 picks a free one."""
    direct: bool = True
    """Let clients send steps straight to the workers. If false, clients use gRPC alone."""
    direct_port: Port = 0
    """The TCP port for direct steps; 0 picks a free one, which clients learn over gRPC."""
    workers: Count | None = None
    """The number of worker processes that all pools share. By default, one for each CPU of the quota."""
    imports: list[str] = []
    """Modules that register environments, by name or as .py files."""
    process_per_slot: list[str] = []
    """Ids (or patterns) whose slots each get a process of their own."""
    thread_per_slot: list[str] = []
    """Ids (or patterns) whose slots each get a thread of their own, so that slots which block can wait at the
    same time."""
    no_recovery: list[str] = []
    """Ids whose operations must never be run again, because they affect the outside world."""
    global_random: list[str] = []
    """Ids whose slots each get a separate state of the global random and np.random. Only tested environments
    need listing, since all others always get one."""
    snapshot_method: dict[
        str, Literal["clone_state", "adapter", "copy", "replay", "full_replay", "none"]
    ] = {}
    """For each id (or pattern), the snapshot method to use in place of the one that the server would
    choose."""

    token: Token | None = None
    """The bearer token that clients must send."""
    tenants: dict[str, Tenant] = {}
    """Several tokens by name, each with its own pools, snapshots and quota."""
    tls_cert: Path | None = None
    """The server's certificate chain (PEM). Turns TLS on."""
    tls_key: Path | None = None
    """The certificate's private key (PEM)."""
    tls_client_ca: Path | None = None
    """Accept only clients with a certificate from this authority (PEM)."""
    insecure: bool = False
    """Allow listening beyond loopback with no token and no client certificates."""
    snapshot_key: Secret | None = None
    """The key that signs snapshots. By default one is made once and kept in the state folder."""
    snapshot_key_file: Path | None = None
    """A file that holds the snapshot key."""

    allow_envs: list[str] = ["*"]
    """Ids that clients may use."""
    allow_arguments: list[str] = ["*"]
    """Constructor arguments that clients may give."""
    allow_methods: list[str] = ["*"]
    """Methods and attributes that clients may use. Private ones must be listed by their full name."""
    allow_files: list[str] = []
    """Names of arguments, reset options, methods and attributes that skip the file check. "options" or
    "arguments" exempts all of that kind."""
    allow_wrappers: list[str] = []
    """More wrappers that clients may use, each as module:Class."""
    builtin_wrappers: list[str] = ["*"]
    """Which of Gymnasium's wrappers clients may use, out of those that touch no file and take no function."""
    presets: dict[str, Preset] = {}
    """Named environments with fixed arguments and wrappers."""

    step_timeout: Seconds = 60
    """Seconds that one environment may take over one step, reset, call or construction."""
    lease_seconds: Seconds = 60
    """Seconds that a pool stays open after its client's last request or heartbeat."""
    drain_seconds: Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_number)] = 25
    """Seconds that clients get after SIGTERM to move to another server."""
    max_pools: Count = 10_000
    """The most pools and seats that may be open."""
    max_slots: Count = 200_000
    """The most slots in all pools."""
    max_processes: Count = 128
    """The most worker processes in addition to the shared ones."""
    max_worker_bytes: Annotated[Size, AfterValidator(_room_for_a_worker)] | None = None
    """A worker that uses more memory than this is replaced. By default, a share of the container's memory
    limit, if it has one."""
    max_connections: Count = 50_000
    """The most gRPC streams, and, counted separately, the most direct connections. The limit on open files
    may lower it."""
    max_message_bytes: Annotated[int, Field(ge=1024, lt=2**31), BeforeValidator(_size)] = 128 * MIB
    """The largest request."""
    max_depth: Annotated[int, Field(ge=1, le=28), BeforeValidator(_number)] = 24
    """The most levels of nesting in a value."""
    max_tensor_bytes: Size = 512 * MIB
    """The largest tensor, and the largest total size of the observations that a rollout may return."""
    max_decompressed_bytes: Size = 1024 * MIB
    """The largest size of one request or snapshot file after decompression."""
    max_rollout_steps: Count = 4_000_000
    """The most steps in one rollout: the number of action sequences times their length."""
    max_snapshot_bytes: Size = 2048 * MIB
    """The total size of the snapshots that the server keeps. Once it is reached, new snapshots are
    refused."""
    max_directory_bytes: Size = 512 * MIB
    """The total size of the files in one slot's gymwire_directories. Checked when the slot is saved or
    restored."""
    max_directory_files: Count = 100_000
    """The most files, folders and links in one slot's gymwire_directories."""
    max_unread_bytes: Size = 512 * MIB
    """The total size of a stream's unread replies, or of a pool's unacknowledged replies. For direct steps,
    each worker counts a pool's replies separately."""
    max_journal_bytes: Size = 256 * MIB
    """The total size of the operations that one worker records for one pool, in order to replay them."""
    max_replay_seconds: Seconds = 600
    """The longest time that replaying the recorded operations may take."""

    health_port: Port | None = None
    """A second port with only the gRPC health service, in plaintext, for probes."""
    metrics_port: Port | None = None
    """The HTTP port of the Prometheus metrics."""
    log_format: Literal["text", "json"] = "text"
    """The format of the log on standard error: text or json."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """The least severe messages to log: debug, info, warning or error."""

    def for_workers(self) -> WorkerSettings:
        return WorkerSettings(*(getattr(self, name) for name in WorkerSettings._fields))


def container_of(name: str) -> type | None:
    """`list` or `dict` for a setting that holds several things."""
    origin = typing.get_origin(Settings.model_fields[name].annotation)
    return origin if origin in (list, dict) else None


def is_path(name: str) -> bool:
    return Path in typing.get_args(Settings.model_fields[name].annotation)


def load_settings(config: Path | None, environment: Mapping[str, str], flags: Mapping[str, Any]) -> Settings:
    layers: list[tuple[str, Mapping[str, Any]]] = [
        (f"in {config}", _read_file(config) if config else {}),
        ("in the environment", _read_variables(environment)),
        ("among the options", flags),
    ]
    merged = {name: value for _, layer in layers for name, value in layer.items()}
    try:
        settings = Settings.model_validate(merged)
    except ValidationError as error:
        problem = error.errors()[0]
        path = [str(part) for part in problem["loc"]]
        source = next(where for where, layer in reversed(layers) if path[0] in layer)
        if problem["type"] == "extra_forbidden":
            model = {"tenants": Tenant, "presets": Preset}.get(path[0], Settings) if path[1:] else Settings
            hint = _suggestion(path[-1], model.model_fields)  # type: ignore[attr-defined]
            if path[1:] and path[-1] in Settings.model_fields:
                hint = "; a setting of the whole server must come before the first [table]"
            raise SettingsError(f"unknown setting {'.'.join(path)!r} {source}{hint}") from None
        complaint = problem["msg"].removeprefix("Value error, ")
        raise SettingsError(
            f"setting {'.'.join(path)!r} {source}: {complaint[:1].lower()}{complaint[1:]}"
        ) from None
    _check_together(settings)
    return settings


def _suggestion(name: str, known: Iterable[str]) -> str:
    near = difflib.get_close_matches(name.lower().replace("-", "_"), list(known), 1)
    return f"; did you mean {near[0]!r}?" if near else ""


def _read_file(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        found = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"{path} is not valid TOML: {error}{_pasting_hint(text, error)}") from None
    for name, value in found.items():
        if name in Settings.model_fields and is_path(name) and isinstance(value, str):
            found[name] = path.parent / os.path.expanduser(value)
    presets = found.get("presets")
    for preset in presets.values() if isinstance(presets, dict) else ():
        # A name without a slash is looked up in PATH.
        if isinstance(preset, dict) and isinstance(preset.get("python"), str) and "/" in preset["python"]:
            preset["python"] = os.path.abspath(path.parent / os.path.expanduser(preset["python"]))
    return found


def _pasting_hint(text: str, error: tomllib.TOMLDecodeError) -> str:
    """Names what copying from a web page left on the line. The line itself may hold a secret."""
    place = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(place[1]) - 1 if place else -1]
    if line.startswith("```"):
        return "; remove the Markdown fence"
    odd = [c for c in line if not c.isascii() and unicodedata.category(c) in ("Zs", "Cf", "Pi", "Pf")]
    return f"; that line has a {unicodedata.name(odd[0]).lower()}" if odd else ""


def _read_variables(environment: Mapping[str, str]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for variable, text in environment.items():
        name = variable.removeprefix(PREFIX).lower()
        # Kubernetes sets GYMWIRE_PORT=tcp://... and others for a Service named gymwire.
        if (
            not variable.startswith(PREFIX)
            or name in _OTHER_VARIABLES
            or not text
            or text.startswith("tcp://")
        ):
            continue
        if name in Settings.model_fields:
            found[name] = parse_text(name, text, variable)
        elif near := difflib.get_close_matches(name, list(Settings.model_fields), 1, cutoff=0.8):
            raise SettingsError(f"unknown variable {variable}; did you mean {PREFIX}{near[0].upper()}?")
    return found


def parse_text(name: str, text: str, source: str) -> Any:
    """Reads a setting that was given as text. A list is JSON or separated by commas; a table is JSON."""
    container, text = container_of(name), text.strip()
    if container is dict or (container is list and text.startswith("[")):
        try:
            return json.loads(text)
        except ValueError as error:
            raise SettingsError(f"{source} is not valid JSON: {error}") from None
    return [item.strip() for item in text.split(",") if item.strip()] if container else text


def _check_together(settings: Settings) -> None:
    if settings.host in ("", "unix:") or re.fullmatch(r"(?!unix:)([^:]*|\[.*\]):\d+", settings.host):
        raise SettingsError(
            f"host must be a name, an IP address or unix:PATH, but is {settings.host!r}; the port is its own setting"
        )
    if bool(settings.tls_cert) != bool(settings.tls_key):
        raise SettingsError("tls_cert and tls_key must be given together")
    if settings.tls_client_ca and not settings.tls_cert:
        raise SettingsError("tls_client_ca needs tls_cert and tls_key")
    if settings.snapshot_key and settings.snapshot_key_file:
        raise SettingsError("give snapshot_key or snapshot_key_file, not both")
    for name in ("port", "health_port", "metrics_port"):
        if settings.direct and settings.direct_port and settings.direct_port == getattr(settings, name):
            raise SettingsError(f"direct_port and {name} must differ, but both are {settings.direct_port}")
    tokens = [tenant.token for tenant in settings.tenants.values()]
    if settings.token:
        tokens.append(settings.token)
    if len(set(tokens)) < len(tokens):
        raise SettingsError("two tenants have the same token")
    if settings.token and "default" in settings.tenants:
        raise SettingsError("the tenant name 'default' belongs to the setting 'token'")
    for wrapper in settings.allow_wrappers:
        if wrapper.count(":") != 1:
            raise SettingsError(f"allow_wrappers needs the form module:Class, but has {wrapper!r}")
