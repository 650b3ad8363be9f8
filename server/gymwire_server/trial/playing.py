"""Plays operations on one instance inside an experiment."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import spaces

from gymwire.v1 import snapshots_pb2 as pb
from gymwire_server.snapshot_methods import generator_digest
from gymwire_server.snapshot_methods.objects import walk
from gymwire_server.trial.isolation import allow_seconds
from gymwire_server.trial.jobs import FAILED
from gymwire_server.trial.sandbox import Sandbox
from gymwire_server.worker import slot_state, staging
from gymwire_server.worker.apis.base import Api
from gymwire_server.worker.digest import Hasher, feed
from gymwire_server.worker.factory import EnvFactory
from gymwire_server.worker.history import Birth, encode_operation
from gymwire_server.worker.lane_slot import new_slot
from gymwire_server.worker.replay import read_operation
from gymwire_server.worker.slot import RESET, STEP


class Player:
    def __init__(self, factory: EnvFactory, birth: Birth, sandbox: Sandbox) -> None:
        self._timeout = factory.context.settings.step_timeout
        self._pid = os.getpid()
        allow_seconds(self._timeout)
        sandbox.building = True
        self.slot = new_slot(factory, birth, records=False)
        sandbox.building = False

    def play(self, operation: bytes, timeout: float | None = None) -> int:
        """Gives a digest of a reset's or a step's result and of the generators, and 0 for any other operation."""
        verb, arguments = read_operation(self.slot.factory, operation, resets_are_checked=True)
        allow_seconds(timeout or self._timeout)
        try:
            result = self.slot.perform(verb, *arguments)
        except BaseException:
            return FAILED
        finally:
            # A child that native code forked is not confined, and must not go on as a second experiment.
            if os.getpid() != self._pid:
                os._exit(0)
        if verb not in (RESET, STEP):
            return 0
        return digest_of(self.slot.driver.digest_fields(result)) ^ generator_digest(self.slot.env)

    def play_all(self, operations: list[bytes]) -> list[int]:
        return [self.play(operation) for operation in operations]

    def random_operation(self, generator: np.random.Generator, restart: bool) -> bytes | None:
        """A random step, or a reset if one is due. None if random actions would not be safe."""
        slot = self.slot
        if slot.phase != pb.PHASE_RUNNING or restart:
            return encode_operation(RESET, (0 if slot.is_new else None, None))
        if not takes_random_actions(slot.factory.api, slot.env):
            return None
        return encode_operation(STEP, (slot.driver.random_action(slot.env, slot.last, generator),))

    def copy(self) -> bytes:
        block = pb.Block()
        slot_state.save_copy(self.slot, block)
        return block.SerializeToString()

    def restore(self, copy: bytes) -> None:
        allow_seconds(self._timeout)
        saved = slot_state.open_block(self.slot.factory, pb.Block.FromString(copy))
        staging.stage_copy(self.slot, saved, seed=None)()

    def close(self) -> None:
        allow_seconds(self._timeout)
        with suppress(BaseException):
            self.slot.close()


def digest_of(digest_fields: Any) -> int:
    hasher = Hasher()
    feed(hasher, digest_fields)
    return hasher.intdigest()


def takes_random_actions(api: Api, env: Any) -> bool:
    """False if an action is text, which the environment may run as a command or a query."""
    parts = [part for _, part in walk([((), api.action_spaces(env))]) if isinstance(part, spaces.Space)]
    return all(
        type(part).__module__.startswith("gymnasium.") and type(part) is not spaces.Text for part in parts
    )
