import gymwire
from tests.cli.envs import HOSTILE
from tests.support.servers import ROOT


def test_list(ask):
    assert ask("list", "SIGNALINGTURNS", "--json").json() == [
        {"id": "gymwire/SignalingTurns-v0", "kinds": ["turn_based"]}
    ]
    assert ["CartPole-v1", "single_agent"] in [line.split() for line in ask("list").out.splitlines()]


def test_describe_takes_arguments_and_wrappers(ask):
    found = ask("describe", "FrozenLake", "-a", "map_name=8x8", "--json").json()
    assert (found["id"], found["observation_space"]["n"]) == ("FrozenLake-v1", 64)
    stack = "FrameStackObservation(stack_size=3)"
    space = ask("describe", "CartPole-v1", "--wrapper", stack, "--json").json()["observation_space"]
    assert (space["shape"], space["dtype"], space["high"][0][1]) == ([3, 4], "float32", "inf")


def test_describe_gives_the_snapshot_method_and_its_reason(ask):
    found, shown = ask("describe", "LunarLander-v3", "--json").json(), ask("describe", "LunarLander-v3").out
    assert found["snapshot_method"] == "replay"
    assert "Box2D" in found["snapshot_reason"]
    assert f"snapshot method replay because {found['snapshot_reason']}" in " ".join(shown.split())


def test_describe_a_game(ask):
    agents = ask("describe", "gymwire/Signaling-v0", "--json").json()["agents"]
    assert [(each["agent"], each["vocabulary_sizes"]) for each in agents] == [
        ("speaker", [2]),
        ("listener", []),
    ]
    assert "\nlistener " in ask("describe", "gymwire/Signaling-v0").out


def test_a_maze_is_read_on_the_client(ask, tmp_path):
    text = (ROOT / "examples/mazes/cliff.txt").read_text()
    (maze := tmp_path / "maze.txt").write_text(text, encoding="utf-16", newline="\r\n")
    found = ask("describe", "gymwire/GridMaze-v0", "--maze", maze, "--json").json()
    assert (found["arguments"]["maze"], found["observation_space"]["n"]) == (text, 40)


def test_a_servers_text_stays_text(ask):
    shown = ask("describe", "cli/Loud-v0", "--arg", f"word=a{HOSTILE}").out
    assert "ansi, [bold red]x[/] \\x1b]0;title\\x07\\x1b[2J" in shown and "\x1b" not in shown


def test_snapshot(run, cli_server, tmp_path):
    path = tmp_path / "pool.snapshot"
    with gymwire.make_vec("FrozenLake-v1", 3, address=cli_server.address, map_name="8x8") as envs:
        envs.reset(seed=0)
        envs.snapshot().save(path)
    assert run("snapshot", path, "--json").json() == gymwire.Snapshot.load(path).describe() | {
        "bytes": path.stat().st_size
    }
    rows = [line.split(None, 1) for line in run("snapshot", path).out.splitlines()]
    assert rows[:3] == [["environment", "FrozenLake-v1"], ["arguments", "map_name='8x8'"], ["slots", "3"]]
    path.write_bytes(path.read_bytes()[:-5])
    run("snapshot", path).assert_one_line("pool.snapshot")
    run("snapshot", tmp_path).assert_one_line("directory")
