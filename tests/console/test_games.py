"""Playing, branching, saving and loading, through the requests that the page makes."""

import base64
import codecs
import json

import gymnasium
import numpy as np
import pettingzoo
import pytest

import gymwire
from gymwire._snapshot import from_blocks
from gymwire._transport.io import finish
from gymwire.v1 import service_pb2 as pb
from gymwire_envs import Cell, Maze
from gymwire_server.console.maze_values import optimal_action_values
from tests.console.envs import MARKUP
from tests.console.support import IMPORTS, ConsoleProcess, OpenGame, RefusedError
from tests.console.test_displays import pixels_of
from tests.support.servers import ROOT, ServerProcess

pytestmark = pytest.mark.slow


def load(console, data, slot=0):
    return OpenGame(
        console, console.ask("load", name="run.snapshot", slot=slot, file=base64.b64encode(data).decode())
    )


@pytest.mark.parametrize(
    "env_id", ["gymwire/GoRight-v0", "gymwire/DoubleGoRight-v0", "gymwire/TMaze-v0", "CartPole-v1"]
)
def test_every_branch_equals_a_local_run_of_its_moves(console, env_id):
    game, chance = console.start(env_id, seed="7"), np.random.default_rng(0)
    paths = {0: []}
    for _ in range(12):
        parent, action = int(chance.integers(len(game.nodes))), int(chance.integers(2))
        game.show(parent)
        number = game.move(action)["number"]
        paths[number] = [*paths[parent], action]
        local = gymnasium.make(env_id, render_mode="rgb_array")
        local.reset(seed=7)
        observation, reward, *_ = [local.step(each) for each in paths[number]][-1]
        assert game.observation["values"] == observation.tolist()
        assert game.node["rewards"] == [["", reward]]
        assert (pixels_of(game.view["frame"]) == local.render()).all()
    assert len({tuple(path) for path in paths.values()}) == len(game.nodes)


def test_goright_shows_its_exact_values(console):
    game = console.start("gymwire/GoRight-v0", seed="3")
    game.move(1)
    local = gymnasium.make("gymwire/GoRight-v0").unwrapped
    local.reset(seed=3)
    local.step(1)
    assert dict(game.view["attributes"]) == {
        "position": "1",
        "status": str(local.status),
        "previous status": str(local.previous_status),
        "lights": "[0, 0]",
    }


def test_a_saved_node_loads_as_a_new_game_with_the_same_future(console, client):
    game = console.start(
        "gymwire/GoRight-v0",
        arguments="\r\nnum_lights=3\r\n\r\n",
        wrappers="ClipReward(max_reward=-2, min_reward=-2)",
    )
    game.move(1)
    data = game.save()
    game.move(1)
    loaded = load(console, data)
    assert loaded.node["label"] == "run.snapshot"
    assert loaded.move(1)["rewards"] == [["", -2]]
    assert loaded.view == game.view
    wrappers = [("ClipReward", {"max_reward": -2, "min_reward": -2})]
    env = client.make("gymwire/GoRight-v0", num_lights=3, wrappers=wrappers)
    env.restore(gymwire.Snapshot.from_bytes(data))
    assert env.step(1)[0].tolist() == game.observation["values"]


@pytest.mark.parametrize("env_id", ["CartPole-v1", "gymwire/GoRight-v0"])
def test_one_slot_of_a_pools_file_can_be_played(console, client, env_id):
    envs = client.make_vec(env_id, 3)
    envs.reset(seed=0)
    data = envs.snapshot().to_bytes()
    game = load(console, data, slot=2)
    game.move(1)
    assert game.observation["values"] == envs.step(np.ones(3, int))[0][2].tolist()
    with pytest.raises(RefusedError, match="has the slots 0 to 2"):
        load(console, data, slot=3)
    with pytest.raises(RefusedError, match=r"run\.snapshot: "):
        load(console, data[:-5])


def test_both_seats_of_the_signaling_game_are_played(console):
    game = console.start("gymwire/SignalingTurns-v0", arguments="vocab=3\nhidden=2")
    assert game.summary["has_secrets"]
    assert (game.view["actors"][0]["name"], game.observation["values"]) == ("speaker", [0, 0, 1])
    sent = game.move(1)
    assert (game.view["actors"][0]["name"], game.observation["text"]) == ("listener", "[1.]")
    assert game.move(2)["rewards"] == [["speaker", 1], ["listener", 1]]
    assert game.node["ending"] == "terminated"
    with pytest.raises(RefusedError, match="episode is over"):
        game.move(0)
    game.show(sent["number"])
    assert game.move(0)["rewards"] == [["speaker", 0], ["listener", 0]]

    at_once = console.start("gymwire/Signaling-v0", arguments="hidden=1")
    assert at_once.move(0, 1)["rewards"] == [["speaker", 1], ["listener", 1]]


def test_chess_offers_its_legal_moves(console):
    game = console.start("classic/chess-v6", kind="turn_based")
    local = pettingzoo.make("aec", "classic/chess-v6")
    local.reset(seed=0)
    for _ in range(3):
        offered = [button["value"] for button in game.view["actors"][0]["choices"][0]["options"]]
        assert offered == np.flatnonzero(local.last()[0]["action_mask"]).tolist()
        game.move(offered[-1])
        local.step(offered[-1])


def test_atari_names_its_actions_and_branches(console):
    game = console.start("ALE/Breakout-v5")
    assert [each["name"] for each in game.view["actors"][0]["choices"][0]["options"]] == [
        "NOOP",
        "FIRE",
        "RIGHT",
        "LEFT",
    ]
    game.move(2)
    game.show(0)
    game.move(3)
    local = gymnasium.make("ale_py:ALE/Breakout-v5")
    local.reset(seed=0)
    assert (pixels_of(game.observation) == local.step(3)[0]).all()


def test_an_action_of_several_numbers_and_a_reward_of_several(console):
    game = console.start("console/Dials-v0")
    first, second = game.view["actors"][0]["choices"]
    assert [button["value"] for button in first["options"]] == [-1, 0, 1]
    assert second == {"low": 0, "high": 999, "options": None, "has_buttons": False}
    assert game.move([-1, 500])["rewards"] == [["[0]", -1], ["[1]", 500]]
    for bad in ([0], [2, 0], [0, 1.5], [0, None], [True, 0]):
        with pytest.raises(RefusedError, match=r"takes 2 numbers|expected a whole number"):
            game.move(bad)
    game.move([1, 1])
    assert game.observation["values"] == [0, 501]


def test_the_game_goes_on_after_its_environment_raises(console):
    game = console.start("console/Talker-v0")
    game.move(0)
    with pytest.raises(RefusedError, match=r"(?s)raised ZeroDivisionError.*in step"):
        game.move(2)
    game.move(1)
    assert game.observation["parts"][1]["text"] == "2"
    assert game.view["frame"]["text"] == MARKUP + "\\x07"


def test_an_environment_without_snapshots_or_pictures_is_still_played(console):
    game = console.start("console/Unsaveable-v0")
    game.move(0)
    game.move(0)
    with pytest.raises(RefusedError):
        game.save()
    game.show(1)
    with pytest.raises(RefusedError, match="cannot go on from here"):
        game.move(1)
    game.show(2)
    assert game.move(1)["parent"] == 2

    game = console.start("console/Undrawable-v0")
    assert game.move(0)["rewards"] == [["", 2]]
    assert "no screen" in game.view["frame"]["text"]


@pytest.mark.parametrize(
    ("env_id", "fields", "problem"),
    [
        ("Pendulum-v1", {}, "plays Discrete, MultiDiscrete and MultiBinary"),
        ("CartPol-v1", {}, "CartPol"),
        (" ", {}, "choose an environment"),
        ("CartPole-v1", {"seed": "-1"}, "the seed must be"),
        ("CartPole-v1", {"arguments": "fast"}, "expected NAME=VALUE"),
        ("CartPole-v1", {"arguments": "render_mode=human"}, "draws the environment itself"),
        ("gymwire/TMaze-v0", {"arguments": "corridor_length=0"}, "corridor_length"),
        (
            "gymwire/GridMaze-v0",
            {"maze": base64.b64encode(b"\xff\x00\xff").decode()},
            "line 1: unknown symbol",
        ),
    ],
)
def test_a_game_that_cannot_start_says_why_and_leaves_nothing(console, client, env_id, fields, problem):
    with pytest.raises(RefusedError, match=problem):
        console.start(env_id, **fields)
    assert console.ask("games") == []
    ((_, listing),) = finish(client._inner._ask("list_pools", pb.ListPoolsRequest()))
    assert not listing.pools


def test_a_maze_file_is_read_as_an_editor_saves_it(console):
    text = (ROOT / "examples/mazes/cliff.txt").read_text()
    saved = codecs.BOM_UTF16_LE + f"\n{text}\n\n".replace("\n", "\r\n").encode("utf-16-le")
    game = console.start("gymwire/GridMaze-v0", maze=base64.b64encode(saved).decode())
    local = gymnasium.make("gymwire/GridMaze-v0", maze=text, render_mode="rgb_array")
    local.reset(seed=0)
    assert (pixels_of(game.view["frame"]) == local.render()).all()


def test_the_values_of_a_maze_follow_the_discount(console):
    assert optimal_action_values(Maze.default(), 1.0)[7].tolist() == pytest.approx([-np.inf, -np.inf, 5, 4])
    game = console.start("gymwire/GridMaze-v0")
    pictures = [game.ask("maze_values", node=0, discount=discount)["url"] for discount in (0.5, 1, 0.5)]
    assert pictures[0] == pictures[2] != pictures[1]


def test_values_that_grow_for_ever_are_refused():
    maze = Maze(3, 4, inside=Cell.space(reward=1))
    maze[1, 1] = Cell.start()
    maze[1, 2] = Cell.space(reward=5)
    with pytest.raises(gymwire.InvalidRequest, match="do not settle"):
        optimal_action_values(maze, 1.0)


@pytest.mark.parametrize("env_id", ["gymwire/TMaze-v0", "CartPole-v1"])
def test_a_state_at_the_end_of_its_episode_loads_as_such(console, env_id):
    game = console.start(env_id)
    assert load(console, game.save()).node["ending"] == ""
    while not game.node["ending"]:
        game.move(1)
    assert load(console, game.save()).node["ending"] == "ended"


def test_a_masked_action_is_refused_however_many_are_legal(console):
    game = console.start("classic/go-v6", kind="turn_based")
    game.move(0)
    (choice,) = game.view["actors"][0]["choices"]
    assert not choice["has_buttons"] and [option["value"] for option in choice["options"]] == [*range(1, 362)]
    with pytest.raises(RefusedError, match="not legal"):
        game.move(0)


def test_a_preset_that_takes_no_render_mode_is_played_by_its_observation():
    presets = json.dumps({"pole": {"id": "CartPole-v1", "allow_arguments": []}})
    with (
        ServerProcess(workers=1, presets=presets) as server,
        ConsoleProcess("--address", server.address) as console,
    ):
        game = console.start("pole")
        assert (game.view["frame"], game.observation["kind"]) == (None, "plot")


def test_a_snapshot_file_cannot_make_the_embedded_server_write_a_file_or_import_a_module(tmp_path):
    notes = tmp_path / "notes.txt"
    with (
        ServerProcess(workers=1, imports=IMPORTS, allow_files="*") as server,
        gymwire.make("console/Scribe-v0", address=server.address, log_file=str(notes)) as env,
    ):
        env.reset()
        snapshot = env.snapshot()
    notes.write_text("mine")
    (tmp_path / "planted.py").write_text(f"open({str(notes)!r}, 'w')")
    (renamed,) = gymwire.Snapshot.from_bytes(snapshot.to_bytes())._blocks()
    renamed.origin.spec.id = "planted:CartPole-v1"
    renamed.origin.spec.arguments.clear()
    with ConsoleProcess("--import", IMPORTS, PYTHONPATH=str(tmp_path)) as console:
        with pytest.raises(RefusedError, match="allow_files"):
            load(console, snapshot.to_bytes())
        with pytest.raises(RefusedError, match="planted"):
            load(console, from_blocks([renamed], {}).to_bytes())
    assert notes.read_text() == "mine"
