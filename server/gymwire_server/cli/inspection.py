"""`gymwire list`, `describe` and `snapshot`."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click
import numpy as np
from gymnasium import spaces

from gymwire import Archive, Snapshot
from gymwire._archive.database import is_sqlite_file
from gymwire._client import kind_name
from gymwire._snapshot import method_name
from gymwire._transport.io import finish
from gymwire.v1 import environments_pb2 as env_pb
from gymwire.v1.values_pb2 import Space
from gymwire.wire import failure_files
from gymwire.wire.spaces import AnySpace, SpaceCodec
from gymwire.wire.values import DECODER, decode
from gymwire_server.cli.connection import connected, describe
from gymwire_server.cli.options import Environment, Servers
from gymwire_server.cli.terminal import facts, pairs, progress, short, show, show_json, table


def list_environments(servers: Servers, containing: str, as_json: bool) -> None:
    with connected(servers) as client, progress("listing"):
        listing = client.list_environments(containing)
    if as_json:
        show_json([{"id": env_id, "kinds": kinds} for env_id, kinds in listing.items()])
    elif listing:
        show(table(["id", "kinds"], [(env_id, ", ".join(kinds)) for env_id, kinds in listing.items()]))
    else:
        raise click.ClickException(
            f"the server has no id that contains {containing!r}"
            if containing
            else "the server offers nothing"
        )


def describe_environment(servers: Servers, environment: Environment, as_json: bool) -> None:
    with connected(servers) as client:
        found = _described(describe(client, environment, reset=True))
        reason = finish(client._inner._why_not_direct())
    found |= {"transport": "grpc" if reason else "direct", "transport_reason": reason}
    if as_json:
        show_json(found)
        return
    rows = {
        "id": found["id"],
        "kind": found["kind"],
        **{name.replace("_", " "): found[name]["text"] for name in found if name.endswith("_space")},
        "step limit": found.get("max_episode_steps"),
        "reward threshold": found.get("reward_threshold"),
        "arguments": pairs(found.get("arguments", {})),
        "agents": "not known in advance" if found.get("open_roster") else None,
        "messages go to": found.get("delivery"),
        "render modes": ", ".join(map(str, found["metadata"].get("render_modes") or [])),
        "snapshot method": found["snapshot_method"],
        "because": found["snapshot_reason"],
        "basis": found["snapshot_basis"],
        "note": "; ".join(found["snapshot_notes"]),
        "versions": _versions(found["versions"]),
        "transport": f"grpc ({reason})" if reason else "direct",
    }
    show(facts(rows.items()))
    if agents := found.get("agents"):
        headings = ["agent", "observation space", "action space"]
        if "delivery" in found:
            headings.append("vocabulary")
        cells = (
            (a["agent"], a["observation_space"]["text"], a["action_space"]["text"], a.get("vocabulary_sizes"))
            for a in agents
        )
        show("", table(headings, [row[: len(headings)] for row in cells]))


def _described(description: env_pb.Description) -> dict[str, Any]:
    found: dict[str, Any] = {"id": description.id, "kind": kind_name(description.kind)}
    for name in ("observation_space", "action_space", "state_space"):
        if description.HasField(name):
            found[name] = _space(getattr(description, name))
    if description.kind != env_pb.KIND_SINGLE_AGENT:
        found |= {"agents": list(map(_agent, description.agents)), "open_roster": description.open_roster}
    if description.HasField("delivery"):
        delivery = description.delivery
        found["delivery"] = "broadcast" if delivery.broadcast else DECODER.values(delivery.targets)
    for name, value in (decode(description.registration) or {}).items():
        found["arguments" if name == "kwargs" else name] = value
    return found | {
        "metadata": decode(description.metadata) or {},
        "snapshot_method": method_name(description.snapshot_method),
        "snapshot_reason": description.snapshot_reason,
        "snapshot_basis": description.snapshot_basis,
        "snapshot_notes": list(description.snapshot_notes),
        "has_directories": description.has_directories,
        "versions": dict(sorted(description.versions.items())),
    }


def _agent(spec: env_pb.AgentSpec) -> dict[str, Any]:
    found = {
        "agent": decode(spec.agent),
        "observation_space": _space(spec.observation_space),
        "action_space": _space(spec.action_space),
    }
    if spec.HasField("messages"):
        found["task_sizes"] = list(spec.messages.task_sizes)
        found["vocabulary_sizes"] = list(spec.messages.vocabulary_sizes)
        found["received_size"] = spec.messages.received_size
    return found


def _space(message: Space) -> dict[str, Any]:
    return _space_facts(SpaceCodec(DECODER).decode(message))


def _space_facts(space: AnySpace) -> dict[str, Any]:
    found: dict[str, Any] = {"type": type(space).__name__, "text": short(space, 600)}
    if space.shape is not None:
        found |= {"shape": space.shape, "dtype": str(space.dtype)}
    match space:
        case spaces.Box():
            found |= {"low": _bound(space.low), "high": _bound(space.high)}
        case spaces.Discrete():
            found |= {"n": space.n, "start": space.start}
        case spaces.MultiDiscrete():
            found |= {"n": space.nvec, "start": space.start}
        case spaces.Dict():
            found["spaces"] = {key: _space_facts(part) for key, part in space.spaces.items()}
        case spaces.Tuple() | spaces.OneOf():
            found["spaces"] = list(map(_space_facts, space.spaces))
    return found


def _bound(values: Any) -> Any:
    """One number if it is the same everywhere, as for an image."""
    distinct = np.unique(values)
    return distinct[0] if len(distinct) == 1 else values


def _versions(versions: Mapping[str, str]) -> str:
    return ", ".join(f"{name} {version}" for name, version in versions.items())


def describe_snapshot(path: Path, as_json: bool) -> None:
    if is_sqlite_file(path):
        _describe_archive(path, as_json)
        return
    if _is_failure_file(path):
        # Imported here because it loads a worker's code, which is slow.
        from gymwire_server.cli.replay import describe_failure

        describe_failure(path, as_json)
        return
    snapshot = Snapshot.load(path)
    found = snapshot.describe()
    found["bytes"] = len(snapshot.to_bytes())
    if as_json:
        show_json(found)
        return
    signed = f"opaque: it loads only on a server with the snapshot key {found['key_id']} and these versions"
    folder_bytes = found.get("directory_bytes")
    rows = {
        "environment": found["environment"],
        "arguments": pairs(found["arguments"]),
        "wrappers": ", ".join(found["wrappers"]),
        "slots": found["slots"],
        "method": found["method"],
        "operations": f"{found['operations']:,} to replay" if found["operations"] else None,
        "folders": None
        if folder_bytes is None
        else f"{folder_bytes:,} bytes, with equal contents counted once",
        "payload": signed if found["payload"] == "opaque" else "data: it needs no snapshot key",
        "versions": _versions(found["versions"]),
        "file": f"{found['bytes']:,} bytes, format version {found['format_version']}",
    }
    show(facts(rows.items()))


def _is_failure_file(path: Path) -> bool:
    # Looking into a pipe would use up the start of a snapshot.
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(failure_files.MAGIC)) == failure_files.MAGIC


def _describe_archive(path: Path, as_json: bool) -> None:
    with Archive(path, read_only=True) as archive:
        found = archive.describe()
    if as_json:
        show_json({"kind": "archive", **found})
        return
    used = found["bytes"] - found["free_bytes"]
    rows = {
        "archive": f"{found['keys']:,} keys, {found['states']:,} distinct states",
        "file": f"{found['bytes']:,} bytes, format version {found['format_version']}",
        "in use": f"{used:,} bytes, {used // found['states']:,} for each state" if found["states"] else None,
    }
    show(facts(rows.items()))
    if sources := found["sources"]:
        cells = [
            (
                source["environment"],
                f"{source['states']:,}",
                source["method"],
                source["key_id"] or "none needed",
                _versions(source["versions"]),
            )
            for source in sources
        ]
        show("", table(["environment", "states", "method", "snapshot key", "versions"], cells))
