"""Pools step on unchanged behind a proxy that reloads, and whose servers freeze, die and drain."""

import signal

import numpy as np
import pytest

import gymwire
from tests.cluster.support import TALLY, Census
from tests.proxies.programs import Nginx
from tests.proxies.support import FRAGILE, Pair, Route, path_of, start
from tests.support.equality import assert_same
from tests.support.servers import eventually

pytestmark = pytest.mark.proxies
# Seven are promised, and the rest is for a busy machine.
PAUSE_SECONDS = 14
on_one_route = pytest.mark.parametrize("route", [Route("blocking", "grpc")], ids="-".join)


def test_pools_on_several_servers_outlast_reloads_and_cuts(behind, kind, route, servers):
    (proxy, client), census = behind(kind, route, servers), Census(*servers)
    pairs = [Pair(client, pool=FRAGILE, seed=seed) for seed in range(4)]
    assert all(placed := census())
    for fault in (lambda: None, lambda: proxy.reload(servers), proxy.cut, proxy.cut):
        fault()
        for pair in pairs:
            pair.step(10)
            pair.both("call", "add", 3)
    assert census() == placed
    assert {path_of(pair.remote) for pair in pairs} == {route.path}


def test_a_frozen_server_is_left_for_another(behind, kind, route, servers):
    (_, client), census = behind(kind, route, servers), Census(*servers)
    pair = Pair(client)
    pair.step(5)
    home = census().index(2)
    with servers[home].frozen():
        pair.step(5)
        assert pair.longest_pause < PAUSE_SECONDS
        # The proxy still gives it every other stream.
        newcomer = Pair(client)
        newcomer.step()
    assert census()[1 - home] == 4


def test_a_frozen_server_with_no_other_is_reported_and_the_step_runs_once(behind, kind, route, servers):
    _, client = behind(kind, route, servers[:1], timeout=2)
    pair = Pair(client, pool=FRAGILE)
    pair.step()
    actions = pair.actions()
    with servers[0].frozen(), pytest.raises(gymwire.Unavailable, match="silent"):
        pair.remote.step(actions)
    pair.both("step", actions)
    pair.step(3)


@on_one_route
def test_a_slow_step_is_not_taken_for_a_frozen_server(behind, kind, route, servers):
    _, client = behind(kind, route, servers, timeout=2)
    env = client.make(TALLY, nap=2.5, pool=FRAGILE)
    env.reset()
    assert env.step(1)[0][0] == 1


@on_one_route
def test_a_killed_server_is_left_for_another(behind, kind, route, servers):
    with start() as doomed:
        (_, client), census = behind(kind, route, [doomed, servers[0]]), Census(doomed, servers[0])
        pairs = [Pair(client, seed=seed) for seed in range(2)]
        assert census() == [2, 2]
        for pair in pairs:
            pair.step(5)
        doomed.kill()
        for pair in pairs:
            pair.step(5)


def test_a_reload_that_drops_a_server_before_its_drain_loses_nothing(behind, kind, route, servers):
    """That is the order of events when Kubernetes stops a pod behind an ingress."""
    with start(drain_seconds=600) as old:
        proxy, client = behind(kind, route, [old])
        busy, idle, planner = Pair(client, pool=FRAGILE), Pair(client, pool=FRAGILE), client.make(TALLY)
        first, handle = planner.reset(seed=0), planner.snapshot("server")
        idle.step(5)
        proxy.reload(servers)
        busy.step(20)
        old.process.send_signal(signal.SIGTERM)
        proxy.reload(servers)
        eventually(lambda: busy.step() or old.process.poll() is not None, 60)
        assert "stopping with 0 pools left" in old.log()
    busy.step(5)
    idle.step(5)
    assert_same(planner.restore(handle), first)


def test_large_requests_pass(behind, kind, route, servers):
    _, client = behind(kind, route, servers)
    env, data = client.make(TALLY, pool=FRAGILE), np.random.default_rng(0).bytes(5 << 20)
    env.reset()
    assert env.call("swallow", data) == data


def test_nginx_s_default_limit_breaks_neither_large_snapshots_nor_long_streams(behind, route, servers):
    proxy, client = behind(Nginx, route, servers, [Nginx.DEFAULT_LIMIT])
    source, target = (client.make(TALLY, ballast=3 << 20, pool=FRAGILE) for _ in range(2))
    first = source.reset(seed=0)
    snapshot = gymwire.Snapshot.from_bytes(source.snapshot().to_bytes())
    assert len(snapshot.to_bytes()) > 3 << 20
    assert_same(target.restore(snapshot), first)
    assert_same(target.step(1), source.step(1))

    pair = Pair(client, pool=FRAGILE)
    for _ in range(40):
        pair.both("call", "swallow", pair.random.bytes(100_000))
        pair.step()
    assert "too large" in proxy.log()


@on_one_route
def test_nginx_s_default_limit_does_not_stop_a_long_replay(behind, route, servers):
    """The requests of a replay go out together, and here they come to several times the limit."""
    with start() as doomed:
        proxy, client = behind(Nginx, route, [doomed], [Nginx.DEFAULT_LIMIT])
        pair = Pair(client)
        for _ in range(12):
            pair.both("set_attr", "note", pair.random.bytes(600_000))
        proxy.reload(servers)
        doomed.kill()
    pair.step(3)


@on_one_route
def test_a_request_that_nginx_s_default_limit_never_passes_names_that_limit(behind, route, servers):
    _, client = behind(Nginx, route, servers[:1], [Nginx.DEFAULT_LIMIT])
    env = client.make(TALLY)
    env.reset()
    with pytest.raises(gymwire.Unavailable, match="client_max_body_size"):
        env.call("swallow", np.random.default_rng(0).bytes(2 << 20))
