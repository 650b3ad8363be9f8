"""Files that a client sends to a server: in chunks, and kept there only while there is room."""

import asyncio
import gc
from contextlib import contextmanager, suppress

import pytest

import gymwire
from gymwire._remote.link import Link
from tests.snapshots.support import frozen, play, start_server, started
from tests.support.proxy import Proxy
from tests.support.raw_stream import RawStream, create

BULKY, SIZE, MAX_SLOTS = "saved/Bulky-v0", 100_000, 8


@pytest.fixture
def request_sizes(monkeypatch):
    """The size of each request that goes over gRPC."""
    sizes, send = [], Link._send

    def counting(link, encoded):
        sizes.append(len(encoded))
        send(link, encoded)

    monkeypatch.setattr(Link, "_send", counting)
    return sizes


def test_no_request_comes_near_the_body_limit_of_a_proxy(client, request_sizes):
    with started(client.make(BULKY, size=1_500_000)) as env:
        snapshot, future = env.snapshot(), play(env, 2)
        env.restore(snapshot)
        assert play(env, 2) == future
    assert max(request_sizes) < 300_000


@pytest.fixture(scope="module")
def pair():
    """Two servers, each with room for three snapshots of `SIZE`."""
    limits = {"max_snapshot_bytes": 350_000, "max_slots": MAX_SLOTS}
    with start_server(**limits) as one, start_server(**limits) as other:
        yield one, other


@contextmanager
def full(server):
    """Fills a server's store with the handles of another client, which evicts all that can be."""
    with RawStream(server.address) as stream:
        pool, kept = create(stream, BULKY, size=20_000), []
        with suppress(gymwire.AtCapacity):
            while True:
                kept.append(stream.ask(take_snapshot={"pool_id": pool}).snapshot_id)
        try:
            yield kept
        finally:
            stream.ask(close_pool={"pool_id": pool}, release=kept)


def evict(server):
    with full(server):
        pass


def test_restored_files_take_no_room_from_handles(tight):
    with started(tight.make(BULKY, size=SIZE)) as env:
        archive = [(env.snapshot(), play(env, 2)) for _ in range(5)]
        for snapshot, future in archive * 2:
            env.restore(snapshot)
            assert play(env, 2) == future
        with env.fork() as fork:
            assert play(fork, 2) == play(env, 2)


@pytest.mark.slow
def test_a_large_file_goes_in_chunks_to_a_full_server_too(pair, request_sizes):
    with full(pair[0]), started(gymwire.make(BULKY, size=900_000, address=pair[0].address)) as env:
        snapshot, future = env.snapshot(), play(env, 2)
        for _ in range(2):
            env.restore(snapshot)
            assert play(env, 2) == future
    assert max(request_sizes) < 300_000


@pytest.mark.slow
def test_every_use_of_an_evicted_file_runs_once(pair):
    with started(gymwire.make(BULKY, size=SIZE, address=pair[0].address)) as env:
        snapshots = [env.snapshot() for _ in range(5)]
        (stepped, _), after = env.step_from(snapshots[0], 1), play(env, 2)
        rewards = env.rollout(snapshots, [[1, 2]] * 5).rewards
        evict(pair[0])
        assert frozen(env.step_from(snapshots[0], 1)[0]) == frozen(stepped)
        assert play(env, 2) == after
        # Together these are larger than the store.
        assert frozen(env.rollout(snapshots, [[1, 2]] * 5).rewards) == frozen(rewards)


@pytest.mark.slow
def test_a_restore_over_two_servers_is_whole_when_one_has_evicted(pair):
    with started(gymwire.make_vec(BULKY, 2, size=SIZE, address=[own.address for own in pair])) as envs:
        snapshot, future = envs.snapshot(), play(envs, 2)
        for server in (*pair, *pair):
            envs.restore(snapshot)
            assert play(envs, 2) == future
            evict(server)


@pytest.mark.slow
def test_a_step_does_not_overtake_a_cancelled_restore_whose_file_was_evicted(pair):
    async def main():
        async with await gymwire.aio.make(BULKY, size=SIZE, address=pair[0].address) as env:
            await env.reset(seed=0)
            snapshot, expected = await env.snapshot(), await env.step(1)
            await env.restore(snapshot)
            await env.step(2)
            evict(pair[0])
            pair[0].freeze()
            try:
                with pytest.raises(asyncio.TimeoutError):
                    await asyncio.wait_for(env.restore(snapshot), 0.3)
            finally:
                pair[0].thaw()
            assert frozen(await env.step(1)) == frozen(expected)

    asyncio.run(main())


@pytest.mark.slow
def test_a_failover_replays_restores_on_a_server_that_evicts_at_once(pair):
    with (
        # Not one of the pair: the slot that is left behind stays until its lease ends.
        start_server() as first,
        Proxy(first.address) as proxy,
        full(pair[1]),
        started(gymwire.make(BULKY, size=SIZE, address=proxy.address)) as env,
    ):
        snapshot = env.snapshot()
        for _ in range(3):
            env.restore(snapshot)
            future = play(env, 2), play(env, 2)
        env.restore(snapshot)
        play(env, 2)
        proxy.lead_to(pair[1].address)
        assert play(env, 2) == future[1]


@pytest.mark.slow
def test_an_upload_is_evicted_only_if_it_is_marked_so_and_has_been_used():
    with start_server(max_snapshot_bytes=350_000) as server, RawStream(server.address) as stream:
        pool = create(stream, BULKY, size=SIZE)
        file = stream.ask(take_snapshot={"pool_id": pool, "inline_bytes": 1 << 20}).file

        def missing(name):
            stream.send(restore={"pool_id": pool, "sources": [{"snapshot_id": name * 16}]})
            return stream.receive().error.missing_snapshot_ids

        for name, evictable in [("a", False), ("b", True), ("c", True)]:
            upload = {"pool_id": pool, "snapshot_id": name * 16, "size": len(file), "chunk": file}
            assert stream.ask(import_snapshot={**upload, "evictable": evictable}).complete
        assert missing("a") == missing("b") == missing("b") == []
        evict(server)
        assert [missing(name) for name in "abc"] == [[], ["b" * 16], []]


@pytest.mark.slow
@pytest.mark.parametrize("then", ["detach", "stall"])
def test_a_cancelled_restore_that_one_server_refused_is_finished_whatever_follows(pair, then):
    async def main(proxy):
        client = await gymwire.aio.connect([pair[0].address, proxy.address], timeout=2)
        envs = await client.make_vec(BULKY, 2, size=SIZE)
        await envs.reset(seed=0)
        snapshot, expected = await envs.snapshot(), await envs.step([1, 1])
        await envs.restore(snapshot)
        await envs.step([2, 2])
        evict(pair[1])
        restoring = asyncio.ensure_future(envs.restore(snapshot))
        while not envs._pool._restores:
            await asyncio.sleep(0)
        restoring.cancel()
        await asyncio.sleep(0.5)
        assert restoring.cancelled()
        if then == "detach":
            envs = await client.attach(await envs.detach())
        else:
            # The other server has no room for these slots.
            filler = await gymwire.aio.make_vec(BULKY, MAX_SLOTS - 1, size=1, address=pair[0].address)
            proxy.stall()
            with pytest.raises(gymwire.Unavailable):
                await envs.step([1, 1])
            proxy.flow()
            await filler.close()
        assert frozen(await envs.step([1, 1])) == frozen(expected)
        await envs.close()

    with Proxy(pair[1].address) as proxy:
        asyncio.run(main(proxy))


def test_a_restored_handle_is_freed_once_it_is_dropped(client):
    with started(client.make(BULKY, size=10)) as env:
        handle = env.snapshot(keep="server")
        env.restore(handle)
        link = env._inner._pool.parts[0].link
        assert link.snapshots
        del handle
        gc.collect()
        assert not link.snapshots
