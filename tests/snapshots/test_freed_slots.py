"""Some slots of a handle keep only themselves on the server."""

import random

import pytest

import gymwire
from gymwire import Snapshot
from tests.snapshots.envs import BY_METHOD
from tests.snapshots.support import frozen, play, started
from tests.support.raw_stream import RawStream, create

WALK, BULKY, BUILT_IN = BY_METHOD["copy"], "saved/Bulky-v0", "gymwire/MaskedCartPole-v0"


def test_one_slot_of_a_handle_keeps_only_itself(tight):
    with started(tight.make_vec(BULKY, 8, size=20_000)) as envs:
        assert len([envs.snapshot(keep="server")[index] for index in range(7)]) == 7


def test_one_end_of_a_rollout_keeps_only_itself(tight):
    with started(tight.make(BULKY, size=20_000)) as env:
        start = env.snapshot(keep="server")
        assert len([env.rollout(start, [[0]] * 8, end_states=True).end_states[3] for _ in range(6)]) == 6


def test_an_exported_slot_does_not_keep_the_others(tight):
    with started(tight.make_vec(BULKY, 8, size=20_000)) as envs:
        exported = [envs.snapshot(keep="server")[index].export() for index in range(4)]
        assert envs.restore(exported * 2)


@pytest.mark.slow
@pytest.mark.parametrize("name", [WALK, BUILT_IN])
def test_the_slots_that_stay_are_the_right_ones_in_every_use(client, name):
    draw = random.Random(0)
    with started(client.make_vec(name, 24)) as envs, client.make_vec(name, 2) as pair:
        whole, slots = envs.snapshot(), dict(enumerate(envs.snapshot(keep="server")))

        def check(first, second, use=lambda snapshot: snapshot):
            expected = frozen(pair.restore([whole[first], whole[second]])), play(pair, 2)
            assert (frozen(pair.restore([use(slots[first]), use(slots[second])])), play(pair, 2)) == expected

        while len(slots) > 4:
            del slots[draw.choice(list(slots))]
            check(*draw.choices(list(slots), k=2))
        first, second, third, _ = slots
        check(third, first, lambda snapshot: Snapshot.from_bytes(snapshot.to_bytes()))
        check(second, third)
        del slots[first]
        check(third, second)


def test_a_native_vector_stays_whole(client):
    with started(client.make_vec("CartPole-v1", 3, vectorization_mode="vector_entry_point")) as envs:
        slots, future = list(envs.snapshot(keep="server")), play(envs, 3)
        envs.restore(slots)
        assert play(envs, 3) == future
        del slots[0]
        with pytest.raises(gymwire.SnapshotError, match="cannot be split"):
            envs.restore(slots[0])


def test_a_freed_slot_is_refused_and_the_last_one_frees_the_snapshot(server):
    with RawStream(server.address) as stream:
        pool = create(stream, WALK, 4)
        kept = stream.ask(take_snapshot={"pool_id": pool}).snapshot_id

        def restore(*indexes):
            return stream.ask(
                restore={"pool_id": pool, "sources": [{"snapshot_id": kept, "indexes": indexes}]}
            )

        nonsense = [f"{kept}[3:1]", f"{kept}[-1:9]", f"{kept}[9:9999999999]", f"{kept}[:]", "[0:1]"]
        stream.ask(delete_snapshots={"snapshot_ids": [f"{kept}[0:2]", f"{kept}[0:1]", *nonsense]})
        restore(3, 2, 2, 3)
        for indexes in [(), (1,), (4,), (2, 3, 2, 0)]:
            with pytest.raises(gymwire.SnapshotError, match="freed"):
                restore(*indexes)
        stream.ask(delete_snapshots={"snapshot_ids": [f"{kept}[2:4]"]})
        with pytest.raises(gymwire.SnapshotError, match="expired"):
            restore(3)
        stream.ask(close_pool={"pool_id": pool})
