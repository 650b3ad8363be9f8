"""A lost slot that `on_lost="truncate"` has started again is as safe as any other."""

import pytest

from tests.faults.envs import WALK
from tests.faults.support import kill
from tests.support.raw_stream import RawStream, spec, step


@pytest.mark.slow
@pytest.mark.parametrize("env_id", [WALK, "CartPole-v1", "gymwire/MaskedCartPole-v0"])
def test_a_revived_slot_survives_the_next_death(server, env_id):
    with RawStream(server.address) as wire:
        request = {"spec": spec(env_id), "num_slots": 2, "lost": True, "truncate_lost": True}
        pool = wire.ask(create_pool=request).pool.id
        for _ in range(3):
            wire.ask(step=step(pool, [1, 1]))
        before = wire.ask(observe={"pool_id": pool})
        kill(server.workers())
        assert wire.ask(observe={"pool_id": pool}) == before
