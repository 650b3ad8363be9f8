"""A digest leaves some of the emulator's memory out. Filling that with rubbish must change nothing."""

import ale_py
import gymnasium
import numpy as np
import pytest

from gymwire_server.snapshot_methods.atari_adapter import AtariAdapter
from gymwire_server.snapshot_methods.atari_memory import without_padding
from tests.snapshots.support import play

gymnasium.register_envs(ale_py)
GAMES = [env_id for env_id in gymnasium.registry if env_id.startswith("ALE/")]


def with_rubbish(atari, blocks):
    kept = without_padding(atari.ale, [b"\xff" * len(block) for block in blocks])
    masks = [
        np.frombuffer(mask or bytes(len(block)), np.uint8) for block, mask in zip(blocks, kept, strict=True)
    ]
    return [
        np.where(mask, np.frombuffer(block, np.uint8), ~np.frombuffer(block, np.uint8)).tobytes()
        for block, mask in zip(blocks, masks, strict=True)
    ]


@pytest.mark.slow
@pytest.mark.parametrize("env_id", GAMES[::3])
def test_what_a_digest_leaves_out_has_no_effect(env_id):
    env, adapter = gymnasium.make(env_id, obs_type="grayscale"), AtariAdapter()
    atari = env.unwrapped
    env.reset(seed=0)
    play(env, 60)
    build, machine, (blocks, *pointers), options = saved = adapter.capture(atari)
    expected = play(env, 60)

    spoiled = with_rubbish(atari, blocks)
    adapter.stage(atari, (build, machine, (spoiled, *pointers), options))()
    # Where the score keeper is left out, that is because ALE's own state has all of it.
    atari.ale.restoreState(ale_py.ALEState(machine))
    spoiled[10:11] = adapter.capture(atari)[2][0][10:11]
    adapter.stage(atari, (build, machine, (spoiled, *pointers), options))()
    assert spoiled != blocks
    assert adapter.comparable(atari, adapter.capture(atari)) == adapter.comparable(atari, saved)
    assert play(env, 60) == expected
