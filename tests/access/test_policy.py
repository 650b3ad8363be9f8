"""The policy of a live server, by every way in."""

import gymnasium
import pytest

import gymwire
from gymwire import Denied, InvalidRequest, Snapshot
from gymwire.v1.snapshots_pb2 import Operation
from gymwire.wire import snapshots
from gymwire.wire.values import encode
from tests.support.equality import assert_same
from tests.support.servers import ServerProcess

SCRIBE = "access/Scribe-v0"
STRICT = """
allow_envs = ["access/*", "CartPole-v0"]
allow_arguments = ["colour"]
allow_methods = ["colour", "_secret"]
builtin_wrappers = ["Clip*"]

[presets.short-pole]
id = "CartPole-v1"
arguments = { max_episode_steps = 3 }
wrappers = [["FrameStackObservation", { stack_size = 2 }]]
allow_arguments = ["sutton_barto_reward"]
"""


@pytest.fixture(scope="module")
def server():
    wrapper = "tests.access.envs:Annotate"
    with ServerProcess(workers=1, imports="tests.access.envs", allow_wrappers=wrapper) as process:
        yield process


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    (config := tmp_path_factory.mktemp("strict") / "gymwire.toml").write_text(STRICT)
    with ServerProcess("--config", config, workers=1, imports="tests.access.envs") as process:
        yield gymwire.connect(process.address)


def started(client, **arguments):
    env = client.make(SCRIBE, **arguments)
    env.reset(seed=0)
    return env


def with_operation(client, verb, *arguments):
    """Restores a snapshot to whose history an operation was added."""
    env = started(client)
    content = snapshots.unpack(env.snapshot().to_bytes())
    operation = Operation(verb=verb, arguments=map(encode, arguments))
    content.blocks[0].state.operations.append(operation.SerializeToString())
    env.restore(Snapshot.from_bytes(snapshots.pack(content.SerializeToString())))


ROUTES = {
    "constructor": lambda client, path: client.make(SCRIBE, target=path),
    "one slot's arguments": lambda client, path: client.make_vec(
        SCRIBE, 2, env_kwargs=[{}, {"target": path}]
    ),
    "wrapper": lambda client, path: client.make(SCRIBE, wrappers=[("Annotate", {"target": path})]),
    "option": lambda client, path: client.make(SCRIBE).reset(options={"target": path}),
    "call": lambda client, path: started(client).call("note", path),
    "keyword": lambda client, path: started(client).call("note", target=path.encode()),
    "keyword named as the method": lambda client, path: started(client).call("note", path, note=0),
    "attribute": lambda client, path: started(client).set_attr("target", path),
    "replayed call": lambda client, path: with_operation(client, Operation.VERB_CALL, "note", [path], {}),
    "replayed attribute": lambda client, path: with_operation(client, Operation.VERB_SET, "target", path),
}


@pytest.fixture(scope="module")
def trusting():
    settings = {"imports": "tests.access.envs", "allow_wrappers": "tests.access.envs:Annotate"}
    with ServerProcess(workers=1, allow_files="target,note", **settings) as process:
        yield gymwire.connect(process.address)


@pytest.mark.parametrize("route", ROUTES)
def test_a_file_is_out_of_reach_unless_the_operator_allows_it(client, trusting, tmp_path, route):
    path = tmp_path / "written"
    with pytest.raises(Denied, match="allow_files"):
        ROUTES[route](client, str(path))
    assert not path.exists()
    ROUTES[route](trusting, str(path))
    assert path.exists()


def test_a_replayed_reset_passes_the_policy(client, tmp_path):
    with pytest.raises(Denied, match="allow_files"):
        with_operation(client, Operation.VERB_RESET, 0, {"target": str(tmp_path / "written")})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["_secret", "__class__", "get_wrapper_attr", "set_wrapper_attr"])
def test_private_attributes_are_out_of_reach(client, name):
    env = started(client)
    for attempt in (
        lambda: env.get_attr(name),
        lambda: env.set_attr(name, 1),
        lambda: env.call(name, "_secret"),
        lambda: with_operation(client, Operation.VERB_GET, name),
    ):
        with pytest.raises(Denied, match="private"):
            attempt()


@pytest.mark.parametrize("name", ["unwrapped..state", "unwrapped.step", "", "step", "close"])
def test_only_plain_names_are_attributes(client, name):
    with pytest.raises(InvalidRequest):
        started(client).call(name)


def test_a_client_cannot_have_a_module_imported(tmp_path, monkeypatch):
    (tmp_path / "bait.py").write_text("open(__file__ + '.imported', 'w').close()\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with ServerProcess(workers=1) as server, gymwire.connect(server.address) as client:
        for make in (client.make, client.make_parallel, client.make_aec):
            with pytest.raises(InvalidRequest, match="--import"):
                make("bait:CartPole-v1")
        with pytest.raises(Denied, match="allow_wrappers"):
            client.make("CartPole-v1", wrappers=["bait:Wrapper"])
        for env_id in ("gymwire/Remote-v0", "gymwire/Remote", "GymV26Environment-v0"):
            with pytest.raises((Denied, InvalidRequest), match=r"does not allow|unknown environment"):
                client.make(env_id, env_kwargs={"env_id": "bait:CartPole-v1"})
    assert not (tmp_path / "bait.py.imported").exists()


@pytest.mark.parametrize("name", ["RecordVideo", "HumanRendering", "TransformReward"])
def test_only_harmless_wrappers_are_built_in(client, name):
    with pytest.raises(Denied, match=name):
        client.make("CartPole-v1", wrappers=[name])


def test_environments_cannot_read_the_snapshot_key_from_their_variables(client):
    env = started(client)
    assert env.call("variable", "GYMWIRE_WORKERS") == "1"
    assert env.call("variable", "GYMWIRE_SNAPSHOT_KEY") is None


@pytest.mark.slow
def test_ordinary_arguments_pass(client):
    client.make("gymwire/GridMaze-v0", maze="// a corridor\n#####\n#S.G#\n#####").reset()
    client.make("ALE/Pong-v5", game="breakout").reset()
    grid = client.make("MiniGrid-Empty-5x5-v0", agent_start_dir=1)
    grid.reset()
    grid.set_attr("mission", "get to the green goal square")


def test_allow_lists(strict):
    env = started(strict, colour="red", wrappers=[("ClipReward", {"max_reward": 0.5})])
    assert (env.get_attr("colour"), env.get_attr("_secret"), env.step(0)[1]) == ("red", 42, 0.5)
    assert set(strict.list_environments()) == {SCRIBE, "CartPole-v0", "short-pole"}
    for setting, attempt in [
        ("allow_envs", lambda: strict.make("CartPole-v1")),
        ("allow_envs", lambda: strict.make("CartPole")),
        ("allow_envs", lambda: strict.make("CartPole_v1")),
        ("allow_arguments", lambda: strict.make(SCRIBE, size=2)),
        ("allow_arguments", lambda: strict.make_vec(SCRIBE, 1, env_kwargs=[{"size": 2}])),
        ("builtin_wrappers", lambda: strict.make(SCRIBE, wrappers=["FlattenObservation"])),
        ("allow_methods", lambda: env.get_attr("size")),
        ("allow_methods", lambda: env.call("note")),
        ("allow_methods", lambda: env.get_attr("_hidden")),
    ]:
        with pytest.raises(Denied, match=setting):
            attempt()


def test_a_preset_serves_what_the_lists_would_not(strict):
    env = strict.make("short-pole", sutton_barto_reward=True)
    local = gymnasium.make("CartPole-v1", max_episode_steps=3, sutton_barto_reward=True)
    local = gymnasium.wrappers.FrameStackObservation(local, 2)
    assert_same(env.reset(seed=0), local.reset(seed=0))
    env.restore(Snapshot.from_bytes(env.snapshot().to_bytes()))
    assert_same([env.step(0) for _ in range(3)], [local.step(0) for _ in range(3)])
    with pytest.raises(Denied, match="max_episode_steps"):
        strict.make("short-pole", max_episode_steps=500)


@pytest.mark.slow
def test_a_snapshot_from_a_laxer_server_passes_the_same_policy(client, strict):
    changed, other = started(client), client.make("CartPole-v1")
    changed.set_attr("size", 9)
    other.reset()
    target = started(strict)
    target.restore(started(client).snapshot())
    for setting, source in [
        ("allow_envs", other),
        ("allow_arguments", started(client, size=2)),
        ("allow_wrappers", started(client, wrappers=["Annotate"])),
        ("allow_methods", changed),
    ]:
        saved = Snapshot.from_bytes(source.snapshot().to_bytes())
        with pytest.raises(Denied, match=setting):
            target.restore(saved)
        with pytest.raises(Denied, match=setting):
            target.rollout(saved, [[0]])
