"""A Gymnasium environment whose simulator is in a guest."""

from __future__ import annotations

import random
from typing import Any, NoReturn

import gymnasium
import numpy as np

from gymwire.errors import InvalidRequest
from gymwire.wire.spaces import SpacePath
from gymwire.wire.values import Untransferable
from gymwire_guest import members
from gymwire_guest.channel import foreign_in, pack, unpack
from gymwire_server.guest.process import guest_for
from gymwire_server.guest.spaces import build_space
from gymwire_server.snapshot_methods import StateError, register_adapter
from gymwire_server.snapshot_methods.running import running
from gymwire_server.worker_protocol import Interpreter

_BASES = {base.__name__: base for base in members.KNOWN_ERRORS}


class GuestTraceback(Exception):
    """Shows where in the guest an error came from."""


class GuestEnv(gymnasium.Env[Any, Any]):
    """
    Attributes:
        facts: What the guest's registry says of it.
        next_outcome: That of the next step or autoreset, if it has already been taken together with other slots'.
        outside_use: What it has touched outside its process, which a replay would touch again.
    """

    gymwire_snapshot = "full_replay"

    def __init__(self, interpreter: Interpreter, env_id: str, arguments: dict[str, Any]) -> None:
        self.guest = guest_for(interpreter)
        self.number = self.guest.add()
        self.next_outcome: Any = None
        self.outside_use = ""
        self._is_open = True
        # The slot's own generators and entropy are in force here, and the guest's start from them.
        states = random.getstate(), np.random.get_state()
        try:
            self.facts = self._ask("make", env_id, arguments, states, np.random.SeedSequence().entropy)
        except BaseException:
            self.guest.remove(self.number)
            raise
        self.metadata, self.render_mode = self.facts["metadata"], self.facts["render_mode"]
        self._take_spaces(self.facts.pop("spaces"))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        # Wrappers in the worker draw from this object's own generator.
        super().reset(seed=seed)
        outcome, self.next_outcome = self.next_outcome, None
        if outcome is None:
            result, spaces = self._ask("reset", seed, options)
        else:
            result, spaces = unpack(self._result_of(outcome))
        if spaces is not None:
            self._take_spaces(spaces)
        return result

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        outcome, self.next_outcome = self.next_outcome, None
        if outcome is None:
            (outcome,) = self.guest.ask("step", 0, [(self.number, pack(action))])
        observation, reward, terminated, truncated, info, spaces = self._result_of(outcome)
        if spaces is not None:
            self._take_spaces(unpack(spaces))
        return (
            unpack(observation),
            unpack(reward),
            unpack(terminated),
            unpack(truncated),
            info and unpack(info),
        )

    def render(self) -> Any:
        return self._ask("render")

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            try:
                self._ask("close")
            finally:
                self.guest.remove(self.number)

    def get_member(self, name: str) -> Any:
        return self._member(name, *self._ask("get", name))

    def call_member(self, name: str, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        return self._member(name, *self._ask("call", name, arguments, keywords))

    def set_member(self, name: str, value: Any) -> None:
        self._ask("set", name, value)

    def _member(self, name: str, kind: str, value: Any) -> Any:
        if kind == "space":
            return build_space(value, (name,), self._use_space)
        return Untransferable("method") if kind == "method" else value

    def inspect(self) -> dict[str, Any]:
        found: dict[str, Any] = self._ask("inspect")
        return found

    def changed_variable(self) -> str:
        return str(self._ask("changed_variable"))

    def reseed_guest(self, seed: int) -> None:
        if not self.inspect()["has_generator"]:
            raise StateError(
                "It holds no generator that Python can see, so it cannot be restored with a seed."
            )
        self._ask("reseed", seed)

    def _take_spaces(self, described: dict[str, Any]) -> None:
        for name, facts in described.items():
            setattr(self, name, build_space(facts, (name,), self._use_space))

    def _use_space(self, path: SpacePath, name: str, argument: Any) -> Any:
        return self._ask("use_space", list(path), name, argument)

    def _ask(self, verb: str, *arguments: Any) -> Any:
        packed = pack(arguments)
        if foreign := foreign_in(packed):
            raise InvalidRequest(
                f"a {foreign} cannot be sent to another interpreter: only plain data and arrays can"
            )
        return unpack(self._result_of(self.guest.ask(verb, self.number, packed)))

    def _result_of(self, outcome: tuple[Any, Any, str]) -> Any:
        result, failure, outside_use = outcome
        if outside_use and not self.outside_use:
            self.outside_use = outside_use
            if running.footprint is not None:
                running.footprint.needs_review = True
        if failure is not None:
            _raise(*failure)
        return result


def _raise(name: str, bases: list[str], message: str, traceback: str) -> NoReturn:
    """Raises an error of the same name as the guest's."""
    kind = type(name, (_BASES[bases[0]] if bases else Exception,), {"__module__": "builtins"})
    raise kind(message) from GuestTraceback(f"\n{traceback}")


class _GuestAdapter:
    """Lets snapshots see and reseed the guest's generators. Its state can only be replayed."""

    attributes = ("guest",)

    def capture(self, env: GuestEnv) -> NoReturn:
        raise StateError("It runs in another interpreter, so it can only be replayed.")

    def stage(self, env: GuestEnv, saved: Any) -> NoReturn:
        self.capture(env)

    def generator_state(self, env: GuestEnv) -> Any:
        return env.inspect()["generators"]

    def reseed(self, env: GuestEnv, seed: int) -> None:
        env.reseed_guest(seed)


register_adapter(GuestEnv, _GuestAdapter())
