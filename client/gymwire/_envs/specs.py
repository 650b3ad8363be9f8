"""The `spec` of a remote environment, from which Gymnasium makes more like it."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from gymwire._embedded import local_server
from gymwire._envs.base import PoolSpec, Remote
from gymwire._options import AUTORESET, fill_arguments
from gymwire._remote.access import Access
from gymwire.errors import InvalidRequest
from gymwire.v1 import environments_pb2 as env_pb
from gymwire.v1 import service_pb2 as pb
from gymwire.wire.values import DECODER, decode

# Opens a pool, as a vector environment or as a single one.
Opener = Callable[[Access, PoolSpec, bool], Any]


def limit_given_to_gymnasium() -> int | None:
    """The `max_episode_steps` of the `gymnasium.make` that called the caller, which entry points are not given."""
    frame = sys._getframe(2)
    return frame.f_locals.get("max_episode_steps") if frame.f_code is gymnasium.make.__code__ else None


def outlasts(limit: int | None, limit_on_server: int | None) -> bool:
    """Whether the server would end episodes too early for the `TimeLimit` that Gymnasium adds on this side.

    Only then is the server asked for another limit, since its policy may refuse that argument.
    """
    return limit is not None and limit_on_server is not None and (limit == -1 or limit > limit_on_server)


@dataclass(frozen=True, repr=False)
class Maker:
    """The entry point of a spec: makes one more environment, or pool, on the same servers.

    Attributes:
        known: The spec's own arguments. Those from the registry must not come back as the client's, which
            the policy might refuse.
    """

    open: Opener
    access: Access
    pool_spec: PoolSpec
    known: dict[str, Any]
    is_vector: bool = False

    def __call__(self, **arguments: Any) -> Any:
        if outlasts(limit := limit_given_to_gymnasium(), self.known["max_episode_steps"]):
            arguments["max_episode_steps"] = limit
        count = arguments.pop("num_envs", 1)
        request = pb.CreatePoolRequest()
        request.CopyFrom(self.pool_spec.request)
        if not self.is_vector:
            request.num_slots, request.autoreset, request.encoding.per_slot = 1, env_pb.AUTORESET_NONE, True
            request.spec.native_vector = False
            del request.slot_arguments[1:]
        elif request.slot_arguments and count != request.num_slots:
            raise InvalidRequest(f"the spec has env_kwargs for {request.num_slots} slots, not for {count}")
        else:
            request.num_slots = count
        changed = self.changed(arguments)
        human = fill_arguments(request.spec.arguments, changed)
        human = human or (self.pool_spec.human and "render_mode" not in changed)
        return self.open(
            self.access, dataclasses.replace(self.pool_spec, request=request, human=human), self.is_vector
        )

    def changed(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return {
            name: value
            for name, value in arguments.items()
            if name not in self.known or repr(value) != repr(self.known[name])
        }

    def as_data(self) -> dict[str, Any]:
        """The arguments of `make_from_json`, other than the environment's own. They hold no secret."""
        request, addresses = self.pool_spec.request, list(self.access.addresses)
        # An embedded server's socket is gone when this program ends.
        is_private = addresses[0].startswith("unix:") and local_server(addresses[0]) is not None
        has_own_limit = "max_episode_steps" in request.spec.arguments
        modes = {code: mode.value for mode, code in AUTORESET.items()}
        return {
            "id": self.pool_spec.given_id or request.spec.id,
            "address": None if is_private else addresses,
            "wrappers": [[each.name, DECODER.arguments(each.arguments)] for each in request.spec.wrappers],
            "env_kwargs": [DECODER.arguments(each.arguments) for each in request.slot_arguments] or None,
            "pool": self.pool_spec.options._changed(),
            "autoreset_mode": modes.get(request.autoreset),
            "vectorization_mode": "vector_entry_point" if request.spec.native_vector else None,
            "registered_limit": None if has_own_limit else self.known["max_episode_steps"],
        }

    def __repr__(self) -> str:
        return f"<remote at {', '.join(self.access.addresses)}>"


class RemoteSpec(EnvSpec):
    def make(self, **kwargs: Any) -> Any:
        # The step limit and the checks are on the server, where snapshots cover them.
        assert isinstance(self.entry_point, Maker)
        return gymnasium.make(self, **kwargs) if self.additional_wrappers else self.entry_point(**kwargs)

    def to_json(self) -> str:
        """Names functions in place of the entry points, so that `EnvSpec.from_json` makes a remote one."""
        maker = self.entry_point
        assert isinstance(maker, Maker)
        arguments = DECODER.arguments(maker.pool_spec.request.spec.arguments) | maker.changed(self.kwargs)
        if maker.pool_spec.human:
            arguments["render_mode"] = "human"
        fields: dict[str, Any] = _fields_of(self) | {
            "entry_point": "gymwire._shortcuts:make_from_json",
            "vector_entry_point": self.vector_entry_point and "gymwire._shortcuts:make_vec_from_json",
            "kwargs": arguments | {"gymwire": maker.as_data()},
        }
        return EnvSpec(**fields).to_json()


def spec_of(inner: Remote, opener: Opener, num_envs: int | None = None) -> EnvSpec:
    facts = decode(inner._description.registration)
    if inner._pool_spec.human:
        facts["kwargs"]["render_mode"] = "human"
    known = facts["kwargs"] | {"max_episode_steps": facts["max_episode_steps"]}
    maker = Maker(opener, inner._pool.access, inner._pool_spec, known)
    spec = RemoteSpec(inner._description.id, maker, order_enforce=False, disable_env_checker=True, **facts)
    if num_envs is not None:
        spec.vector_entry_point = dataclasses.replace(maker, is_vector=True)
        spec.kwargs["num_envs"] = num_envs
    return spec


def as_remote_spec(spec: EnvSpec | None) -> EnvSpec | None:
    """`gymnasium.make` gives what it has made a plain copy of the spec, which could not become JSON."""
    if spec is None or not isinstance(spec.entry_point, Maker):
        return spec
    return RemoteSpec(**_fields_of(spec))


def _fields_of(spec: EnvSpec) -> dict[str, Any]:
    return {field.name: getattr(spec, field.name) for field in dataclasses.fields(spec) if field.init}
