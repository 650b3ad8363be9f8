"""Classes written for OpenEnv, served as they are. The oracle is OpenEnv's own server."""

import gymnasium
import pytest

import gymwire
from tests.agents.local_runs import steps_and_resets
from tests.support.equality import assert_same

pytestmark = pytest.mark.agents

ORDERS = [{"item": "tea"}, {"item": "jam", "count": 2}, {"item": "oats", "count": 3}, {"item": "figs"}] * 2


def through_openenv(env_class, action_class, actions, **reset_options):
    """What OpenEnv's server sends for a reset and these actions, in the form of Gymnasium's results."""
    from fastapi.testclient import TestClient
    from openenv.core.env_server import Observation, create_app

    with TestClient(create_app(env_class, action_class, Observation)).websocket_connect("/ws") as socket:

        def ask(kind, data):
            socket.send_json({"type": kind, "data": data})
            sent = socket.receive_json()["data"]
            flags = (0.0 if sent["reward"] is None else sent["reward"], sent["done"], False)
            return sent["observation"], *(flags if kind == "step" else ()), sent.get("metadata", {})

        results = [ask("reset", reset_options)]
        for action in actions:
            results.append(ask("step", action))
            if results[-1][2]:
                results.append(ask("reset", {}))
        return results


def shop_results(**reset_options):
    from tests.agents.openenv_classes import Order, Shop

    return through_openenv(Shop, Order, ORDERS, **reset_options)


@pytest.mark.parametrize(
    ("env_id", "method"),
    [
        ("Shop-v0", "copy"),
        ("AsyncShop-v0", "copy"),
        ("OverridingShop-v0", "copy"),
        ("SavingShop-v0", "clone_state"),
        ("ReplayedShop-v0", "replay"),
    ],
)
@pytest.mark.filterwarnings("error:.*a set in")
def test_it_equals_openenvs_server_and_so_do_forks_and_restores(deployed, env_id, method):
    expected = shop_results(seed=5)
    assert len(expected) > len(ORDERS) + 1
    with deployed.make(env_id) as env:
        assert_same([env.reset(seed=5), env.step(ORDERS[0])], expected[:2])
        snapshot = env.snapshot()
        assert snapshot.describe()["method"] == method
        with env.fork() as fork:
            assert_same(steps_and_resets(fork, ORDERS[1:]), expected[2:])
        assert_same(steps_and_resets(env, ORDERS[1:]), expected[2:])
        env.restore(snapshot)
        assert_same(steps_and_resets(env, ORDERS[1:]), expected[2:])


def test_options_state_and_methods_reach_the_class(deployed):
    from tests.agents.openenv_classes import Order

    options = {"episode_id": "first", "greeting": "Ahoy"}
    with deployed.make("Shop-v0") as env:
        assert env.action_space == gymwire.Json(Order.model_json_schema())
        assert_same(env.reset(seed=1, options=options), shop_results(seed=1, **options)[0])
        assert env.step(Order(item="tea", count=2))[0]["text"] == "2 tea"
        assert env.get_attr("state") == {"episode_id": "first", "step_count": 1}
        assert env.call("restock", 3) == 7
        env.set_attr("left", 1)
        assert env.call("count_later") == 1
        assert env.step({"item": "tea"})[2] is True
        with pytest.raises(AttributeError, match="absent"):
            env.get_attr("absent")
        with pytest.raises(gymwire.InvalidRequest, match="own step"):
            env.call("step_async", {"item": "tea"})


def test_a_bad_action_is_refused_and_the_episode_goes_on(deployed):
    with deployed.make("Shop-v0") as env, deployed.make_vec("Shop-v0", 2) as envs:
        env.reset(seed=5)
        envs.reset(seed=5)
        with pytest.raises(gymwire.InvalidRequest, match=r"\$\.count"):
            env.step({"item": "tea", "count": 0})
        with pytest.raises(gymwire.InvalidRequest, match=r"\$\.item.*lower case"):
            env.step({"item": "TEA"})
        with pytest.raises(gymwire.InvalidRequest, match=r"slot 1.*lower case"):
            envs.step((ORDERS[0], {"item": "TEA"}))
        expected = shop_results(seed=5)[1]
        assert_same(env.step(ORDERS[0]), expected)
        assert_same(envs.step((ORDERS[0], ORDERS[0]))[0][0], expected[0])


def test_declarations_of_the_class_count(deployed):
    with deployed.make("SavingShop-v0") as env:
        env.reset()
        assert env.snapshot().describe()["payload"] == "data"
        with pytest.raises(gymwire.InvalidRequest, match="gymwire_shared"):
            env.set_attr("stock", 1)


def test_state_in_a_module_is_found_through_the_bridge(deployed):
    with deployed.make("SharedTill-v0") as env:
        env.reset()
        for order in ORDERS:
            env.step(order)
        with pytest.raises(gymwire.SnapshotError, match="TILL"):
            env.snapshot()


@pytest.mark.parametrize("env_id", ["shop", "SmallShop-v0"])
def test_a_preset_or_a_function_serves_it_too(deployed, env_id):
    with deployed.make(env_id) as env:
        assert env.reset()[1] == {"left": 2}
        assert env.step({"item": "tea", "count": 2})[2] is True


def test_only_a_preset_may_name_a_module(deployed):
    with pytest.raises(gymwire.InvalidRequest, match="cannot make the server import"):
        deployed.make("tests.agents.openenv_classes:Shop")


def test_tools_are_listed_and_called(deployed):
    from openenv.core.env_server import CallToolAction

    from tests.agents.openenv_classes import Tools

    call = {"type": "call_tool", "tool_name": "add", "arguments": {"amount": 2}}
    actions = [{"type": "list_tools"}, call, call]
    expected = through_openenv(Tools, CallToolAction, actions)
    assert expected[-1][0]["result"]["data"] == 4
    with deployed.make("Tools-v0") as env:
        assert_same([env.reset(), *steps_and_resets(env, actions[:2])], expected[:3])
        assert env.snapshot().describe()["method"] == "replay"
        with env.fork() as fork:
            assert_same(fork.step(call), expected[3])
        assert_same(env.step(call), expected[3])


def test_a_class_that_names_no_action_is_told_how(deployed):
    with pytest.raises(gymwire.GymwireError, match="gymwire_action = MyAction"):
        deployed.make("Vague-v0")


@pytest.mark.usefixtures("_quiet")
@pytest.mark.parametrize(
    ("name", "is_async"), [("Shop", False), ("AsyncShop", True), ("OverridingShop", True), ("Tools", True)]
)
def test_the_class_is_the_innermost_layer_and_says_whether_it_is_async(name, is_async):
    from gymwire_server.snapshot_methods.layers import all_layers
    from gymwire_server.worker.apis.gymnasium_env import GymnasiumApi
    from gymwire_server.worker.bridges import building

    registration = gymnasium.envs.registration.EnvSpec("Any-v0", f"tests.agents.openenv_classes:{name}")
    env = GymnasiumApi().build(registration, {}, 1)
    assert type(all_layers(env)[-1]).__name__ == name
    assert building.has_async_bridge(building.class_of(registration)) is is_async
    assert env.unwrapped.gymwire_is_async is is_async
