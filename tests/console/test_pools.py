"""Watching pools, through the requests that the page makes."""

import json

import gymnasium
import numpy as np
import pytest

import gymwire
from tests.console.support import IMPORTS, ConsoleProcess, RefusedError
from tests.support.release import unpack_release
from tests.support.servers import ServerProcess, eventually

pytestmark = pytest.mark.slow


def open_pools(console):
    """Each as the arguments that name it in a request, and its row."""
    return [
        ({"server": server["id"], "label": pool["label"]}, pool)
        for server in console.ask("overview")["servers"]
        for pool in server["pools"]
        if not pool["closed"]
    ]


def only_pool(console, env_id):
    def matching():
        return [name for name, row in open_pools(console) if row["environment"] == env_id]

    eventually(matching)
    (name,) = matching()
    return name


def test_watching_changes_no_result(console, client):
    envs = client.make_vec("CartPole-v1", 4)
    local = gymnasium.make_vec("CartPole-v1", 4, vectorization_mode="sync")
    pool = only_pool(console, "CartPole-v1")
    assert console.ask("observation", **pool, slot=0)["kind"] == "problem"
    envs.reset(seed=0)
    local.reset(seed=0)
    episodes = 0
    for step, actions in enumerate(np.random.default_rng(0).integers(2, size=(100, 4))):
        expected = local.step(actions)
        np.testing.assert_equal(envs.step(actions), expected)
        episodes += expected[2].sum()
        assert console.ask("observation", **pool, slot=step % 4)["values"] == expected[0][step % 4].tolist()
    eventually(lambda: console.ask("pool", **pool)["episodes"] == episodes)
    assert "slots 0 to 3" in console.ask("observation", **pool, slot=4)["text"]


def test_a_pool_on_two_servers_is_shown_with_its_clients_slot_numbers(server):
    with ServerProcess(workers=1, imports=IMPORTS) as other:
        addresses = [server.address, other.address]
        with (
            ConsoleProcess("--address", ",".join(addresses)) as console,
            gymwire.make_vec("CartPole-v1", 4, address=addresses) as envs,
        ):
            observations, _ = envs.reset(seed=0)
            eventually(lambda: len(open_pools(console)) == 2)
            shown = {
                slot: console.ask("observation", **name, slot=slot)["values"]
                for name, row in open_pools(console)
                for slot in range(row["first_slot"], row["first_slot"] + row["slots"])
            }
    assert shown == dict(enumerate(observations.tolist()))


def test_a_tenant_sees_only_its_own_pools_and_the_page_gets_no_token():
    tokens = {"first": "the first tenant's token", "second": "the second tenant's token"}
    tenants = json.dumps({name: {"token": token} for name, token in tokens.items()})
    with (
        ServerProcess(workers=1, imports=IMPORTS, tenants=tenants) as server,
        ConsoleProcess("--address", server.address, GYMWIRE_TOKEN=tokens["first"]) as first,
        ConsoleProcess("--address", server.address, GYMWIRE_TOKEN=tokens["second"]) as second,
        ConsoleProcess("--address", server.address, GYMWIRE_TOKEN="a wrong token") as stranger,
        gymwire.connect(server.address, token=tokens["second"]).make("console/Talker-v0") as theirs,
    ):
        theirs.reset()
        with pytest.raises(gymwire.EnvError):
            theirs.step(2)
        eventually(lambda: second.ask("overview")["errors"])
        hidden = only_pool(second, "console/Talker-v0")
        game = first.start("gymwire/TMaze-v0")
        own = only_pool(first, "gymwire/TMaze-v0")
        seen = [first.ask("overview"), first.ask("pool", **own), first.ask("games"), game.view, game.save()]
        for secret in (hidden["label"], "Talker", "ZeroDivision", "tenant's token"):
            assert secret not in repr(seen).replace("\\", "")
        with pytest.raises(RefusedError, match="pool is gone"):
            first.ask("observation", **hidden, slot=0)
        eventually(lambda: stranger.ask("overview")["servers"][0]["state"] == "denied")
        assert "a wrong token" not in repr(stranger.ask("overview"))


def test_a_frozen_server_is_lost_and_comes_back_with_its_history(console, server, client):
    def state():
        return console.ask("overview")["servers"][0]["state"]

    env = client.make("console/Talker-v0")
    env.reset()
    pool = only_pool(console, "console/Talker-v0")
    eventually(lambda: console.ask("pool", **pool)["lines"])
    lines = console.ask("pool", **pool)["lines"]
    with server.frozen():
        eventually(lambda: state() == "lost", 30)
    eventually(lambda: state() == "serving", 30)
    assert console.ask("pool", **pool)["lines"] == lines


def test_the_released_server_is_played_and_watched(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("PYTHONPATH", unpack_release(tmp_path))
        released = ServerProcess(workers=1, imports=None, cwd=tmp_path)
    with released, ConsoleProcess("--address", released.address, "--transport", "auto") as console:
        game = console.start("gymwire/GoRight-v0")
        game.move(1)
        game.show(0)
        game.move(0)
        pool = only_pool(console, "gymwire/GoRight-v0")
        eventually(lambda: console.ask("pool", **pool)["steps"] == 2)
        assert "too old" in console.ask("observation", **pool, slot=0)["text"]
