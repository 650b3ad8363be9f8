"""Exact snapshots for Atari: ALE's saved state, and the emulator memory which that state leaves out."""

import struct
from collections.abc import Callable
from typing import Any, ClassVar

import ale_py
import numpy as np
import xxhash

from gymwire_server.snapshot_methods.atari_memory import (
    Emulator,
    UnsavedState,
    build_digest,
    layout_obstacle,
    without_padding,
)
from gymwire_server.snapshot_methods.base import StateError

# A serialised ALEState: six numbers, the machine as a length-prefixed string, and the paddles' two limits.
_HEAD_BYTES, _TAIL_BYTES = 24, 8
_ROM_CHECKSUM = slice(32, 64)
_COUNT = struct.Struct("<i")
_TWISTER_WORDS = 624
# These options are saved too, because a seeded reset reloads the ROM and reads them again.
_OPTIONS: dict[str, type] = {
    "repeat_action_probability": float,
    "frame_skip": int,
    "max_num_frames_per_episode": int,
    "color_averaging": bool,
    "truncate_on_loss_of_life": bool,
}


class AtariAdapter:
    # The actions follow from the arguments, and are slow to pickle.
    attributes = ("ale", "_action_set")
    neutral_arguments: ClassVar = {"obs_type": ("_obs_type", "observation_space")}

    def __init__(self) -> None:
        self._rom_checksums: dict[str, bytes] = {}

    def observe(self, env: Any) -> Any:
        return env._get_obs()

    def obstacle(self, env: Any) -> str | None:
        if env.ale.getBool("sound_obs"):
            return "ALE cannot save the sound that it is in the middle of"
        return layout_obstacle(env.ale)

    def capture(self, env: Any) -> tuple[Any, ...]:
        self._require_support(env)
        machine = env.ale.cloneState(include_rng=True).serialize()
        return build_digest(), machine, tuple(Emulator(env.ale).read()), _options(env.ale)

    def stage(self, env: Any, saved: tuple[Any, ...]) -> Callable[[], None]:
        self._require_support(env)
        ale = env.ale
        build, machine, unsaved, options = saved
        if build != build_digest():
            raise StateError("The snapshot comes from another build of ale-py. Install the same wheel here.")
        if machine[_ROM_CHECKSUM] != self._rom_checksum(env):
            raise StateError("The snapshot is of another ROM. Restore it into the same game.")
        state = ale_py.ALEState(machine)

        def commit() -> None:
            ale.restoreState(state)
            Emulator(ale).write(UnsavedState(*unsaved))
            for name, value in options.items() - _options(ale).items():
                _set_option(ale, name, value)

        return commit

    def comparable(self, env: Any, saved: tuple[Any, ...]) -> Any:
        _, machine, (blocks, cursor, masks), options = saved
        blocks = without_padding(env.ale, blocks)
        content = xxhash.xxh3_128(machine)
        for block in blocks:
            content.update(b"%d," % len(block))
            content.update(block)
        return content.digest(), cursor, masks, options

    def generator_state(self, env: Any) -> bytes:
        return _split_generator(env.ale)[1]

    def reseed(self, env: Any, seed: int) -> None:
        """Replace the generator of sticky actions, which ALE itself seeds only as it loads a ROM."""
        before, generator, tail = _split_generator(env.ale)
        words = np.random.SeedSequence(seed).generate_state(_TWISTER_WORDS).tolist()
        # Some C++ libraries write the generator's position after its words. Do so if this one did.
        if len(generator.split()) > _TWISTER_WORDS:
            words.append(_TWISTER_WORDS)
        text = " ".join(map(str, words)).encode()
        machine = before[_HEAD_BYTES + _COUNT.size :] + _COUNT.pack(len(text)) + text
        serialised = before[:_HEAD_BYTES] + _COUNT.pack(len(machine)) + machine + tail
        env.ale.restoreState(ale_py.ALEState(serialised))

    def _rom_checksum(self, env: Any) -> bytes:
        if env._game not in self._rom_checksums:
            self._rom_checksums[env._game] = env.ale.cloneState().serialize()[_ROM_CHECKSUM]
        return self._rom_checksums[env._game]

    def _require_support(self, env: Any) -> None:
        obstacle = self.obstacle(env)
        if obstacle is not None:
            raise StateError(f"This Atari environment can only be replayed: {obstacle}.")


def _options(ale: Any) -> dict[str, Any]:
    getters = {float: ale.getFloat, int: ale.getInt, bool: ale.getBool}
    return {name: getters[kind](name) for name, kind in _OPTIONS.items()}


def _set_option(ale: Any, name: str, value: Any) -> None:
    setters = {float: ale.setFloat, int: ale.setInt, bool: ale.setBool}
    setters[_OPTIONS[name]](name, value)


def _split_generator(ale: Any) -> tuple[bytes, bytes, bytes]:
    """Split ALE's serialised state into what precedes the generator, the generator, and what follows it.

    The generator is the last length-prefixed string in the machine.
    """
    whole = ale.cloneState(include_rng=True).serialize()
    start = len(ale.cloneState(include_rng=False).serialize()) - _TAIL_BYTES
    return whole[:start], whole[start + _COUNT.size : -_TAIL_BYTES], whole[-_TAIL_BYTES:]
