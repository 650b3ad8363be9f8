import collections

import numpy as np
import pytest

from gymwire_envs import Cell, GridMaze, Jump, Maze
from gymwire_envs.batch import make_batch
from tests.envs.support import LIVELY_MAZE

LEFT, UP, DOWN, RIGHT = range(4)
MAZES = {"default": Maze.default(), "lively": Maze.parse(LIVELY_MAZE), "one-row": Maze.parse("S.G.")}


def reference_move(maze, row, column, action):
    """Whether the move is legal, and the chance of ending in each position."""
    tried = ((row + [0, -1, 1, 0][action]) % maze.rows, (column + [-1, 0, 0, 1][action]) % maze.columns)
    if maze[tried].name == "wall":
        return False, {(row, column): 1}
    chances = collections.Counter()
    for jump in maze[tried].jumps or [Jump.welcome()]:
        ends = {
            "welcome": tried,
            "bounce back": (row, column),
            "relative": (tried[0] + jump.row, tried[1] + jump.column),
            "absolute": (jump.row, jump.column),
        }
        chances[ends[jump.kind]] += jump.probability
    return True, chances


@pytest.mark.parametrize("name", MAZES)
def test_steps_and_the_transition_table_match_the_reference(name):
    maze, trials = MAZES[name], 3000
    batch = make_batch("gymwire/GridMaze-v0", trials, autoreset_mode=None, maze=maze, seed=0)
    for position, cell in maze.items():
        for action in range(4) if cell.can_stand and not cell.is_terminal else ():
            state = maze.observation(position)
            legal, chances = reference_move(maze, *position, action)
            expected = {
                (maze.observation(end), maze[end].reward, maze[end].is_terminal): chance
                for end, chance in chances.items()
            }
            assert {tuple(rest): chance for chance, *rest in batch.view(0).P[state][action]} == pytest.approx(
                expected
            )

            batch.set_state(None, batch.get_state(None) | {"cell": np.full(trials, state)})
            assert batch.observe_slots(None)[1]["action_mask"][0, action] == legal
            results = batch.step_slots(None, np.full(trials, action))
            counts = collections.Counter(zip(*(part.tolist() for part in results[:3]), strict=True))
            assert {outcome: count / trials for outcome, count in counts.items()} == pytest.approx(
                expected, abs=0.04
            )


def test_the_default_maze():
    maze = Maze(6, 6)
    maze[1, 1], maze[4, 4], maze[4, 2] = Cell.start(), Cell.goal(10), Cell.bounce()
    maze[2, 2] = maze[3, 4] = Cell.hole(-100)
    maze[2, 3] = maze[3, 2] = Cell.space(-2)
    maze[4, 0] = maze[4, 5] = Cell.space(-1)
    maze[2, 4] = Cell.space(-1, [Jump.relative(1, 0, 0.5), Jump.welcome(0.5)])
    assert Maze.from_data(GridMaze().maze) == maze


def test_the_best_return_is_five_through_the_wrap():
    env, values = GridMaze(), collections.defaultdict(float)
    for _ in range(50):
        for state, moves in env.P.items():
            values[state] = max(
                sum(p * (r + values[after]) for p, after, r, _ in move) for move in moves.values()
            )
    assert values[env.reset()[0]] == 5
    steps = [env.step(action) for action in [DOWN] * 3 + [LEFT] * 3]
    assert [step[:3] for step in steps] == [(s, -1, False) for s in (13, 19, 25, 24, 29)] + [(28, 10, True)]
    assert [step[4]["is_success"] for step in steps] == [False] * 5 + [True]
    assert env.step(LEFT)[:3] == (28, 0, True)


def test_a_hole_is_no_success():
    env = GridMaze()
    env.reset()
    env.step(RIGHT)
    _, reward, terminated, _, info = env.step(DOWN)
    assert (reward, terminated, info["is_success"]) == (-100, True, False)


def test_a_bounce_pays_the_cell_that_the_robot_came_from():
    env = GridMaze()
    env.reset()
    env.position = (3, 2)
    assert env.step(DOWN)[:2] == (20, -2)


def test_an_empty_list_of_jumps_welcomes_even_in_a_bounce_cell():
    maze = Maze.parse("S.")
    maze[0, 1] = Cell.bounce(-4, [])
    assert GridMaze(maze).P[0][RIGHT] == [(1, 1, -4, False)]


def test_illegal_moves_can_raise():
    env = GridMaze(illegal_moves="error")
    assert env.reset()[1]["action_mask"].tolist() == [0, 0, 1, 1]
    before = env.clone_state()
    with pytest.raises(
        ValueError, match=r"action 1 \(up\) is illegal in cell \(1, 1\): cell \(0, 1\) is a wall"
    ):
        env.step(UP)
    assert env.clone_state() == before


@pytest.mark.parametrize("position", [(0, 0), (4, 2), (6, 0), (-1, 1), 7])
def test_the_robot_cannot_be_put_where_it_cannot_stand(position):
    with pytest.raises(ValueError, match=r"cell|position"):
        GridMaze().position = position


def test_the_environment_keeps_its_own_copy_of_the_maze():
    maze = Maze.default()
    env = GridMaze(maze)
    maze[1, 2] = Cell.wall()
    assert Maze.from_data(env.maze) == Maze.default()


def test_border_and_inside_can_be_chosen():
    maze = Maze(3, 3, border=Cell.hole(), inside=Cell.start())
    assert maze.to_data()["grid"] == ["HHH", "HSH", "HHH"]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        (Cell.start(), "a second start"),
        (Cell.space(jumps=[Jump.welcome(0.9)]), "sum to 0.9"),
        (Cell.space(jumps=[Jump.welcome(1.5), Jump.bounce_back(-0.5)]), "not from 0 to 1"),
        (Cell.space(jumps=[Jump.relative(0, -4)]), "outside"),
        (Cell.space(jumps=[Jump.absolute(6, 0)]), "outside"),
        (Cell.space(jumps=[Jump.absolute(0, 0)]), "wall that cannot be entered"),
        (Cell.space(jumps=[Jump.absolute(4, 2)]), "bounce that cannot be entered"),
        (Cell.space(jumps=[Jump.absolute(2, 4)]), "does not always welcome"),
    ],
)
def test_validation_names_the_cell(cell, message):
    maze = Maze.default()
    maze[1, 3] = cell
    with pytest.raises(ValueError, match=rf"cell \(1, 3\): .*{message}"):
        GridMaze(maze)


def test_probabilities_may_be_rounded():
    maze = Maze.parse("Sx.\nx = space; welcome 0.333333, bounce back 0.333333, relative(0, 1) 0.333333")
    assert [chance for chance, *_ in GridMaze(maze).P[0][RIGHT]] == pytest.approx([1 / 3] * 3, abs=1e-12)


def test_sizes_are_bounded():
    with pytest.raises(ValueError, match="at most 65536"):
        Maze(10**6, 10**6)
    with pytest.raises(ValueError, match="more than 262144 jumps"):
        Maze.parse("S" + "x" * 1000 + "\nx = space; " + ", ".join(["welcome 1/500"] * 500))


SMALL = "#####\n#SjG#\n#####\nj = space -2; welcome 0.5, bounce back 0.5"


def test_format():
    assert Maze.parse(SMALL).format().splitlines() == [
        "Jumps:",
        "  cell (1, 2): welcome 0.5, bounce back 0.5",
        "",
        "   0     1           2             3          4",
        "0  wall  wall        wall          wall       wall",
        "1  wall  start -1 I  space(JS) -2  goal 10 T  wall",
        "2  wall  wall        wall          wall       wall",
    ]


def test_format_with_tables_fills_in_what_is_absent():
    lines = Maze.parse(SMALL).format({6: 7}, {6: [1, 2, 3, 4.5]}, {6: RIGHT}).splitlines()
    assert lines[6:11] == [
        "1       wall  start -1 I  space(JS) -2  goal 10 T  wall",
        "V             7.00        0.00          0.00",
        "Q ←                       0.50",
        "Q →           4.50        0.50",
        "policy        →           ?",
    ]


@pytest.mark.parametrize(
    "entry", [[0, 3], {3, 0}, [0.5, 0, 0, 0.5], {0: 0.1, 3: 0.9, 1: 0}, np.array([3, 0])]
)
def test_a_policy_can_tie_actions(entry):
    assert "←→" in Maze.parse(SMALL).format(policy={7: entry})


def test_tables_can_be_arrays():
    maze, q_values = Maze.default(), np.random.default_rng(0).normal(size=(36, 4))
    as_dicts = [dict(enumerate(table)) for table in (q_values.max(1), q_values, q_values.argmax(1))]
    assert maze.format(q_values.max(1), q_values, np.eye(4, dtype=int)[q_values.argmax(1)]) == maze.format(
        *as_dicts
    )


@pytest.mark.parametrize(
    "tables",
    [{"values": [1, 2]}, {"values": {36: 0}}, {"q_values": {7: [1]}}, {"policy": {7: 4}}, {"policy": "up"}],
)
def test_a_bad_table_is_named(tables):
    with pytest.raises(ValueError, match=next(iter(tables))):
        Maze.default().format(**tables)


@pytest.mark.parametrize("mode", ["ansi", "rgb_array"])
@pytest.mark.parametrize(
    ("name", "one", "other"),
    [("values", 1, 2), ("q_values", {DOWN: 1}, {DOWN: 2}), ("policy", DOWN, [DOWN, RIGHT])],
)
def test_renderings_show_tables(mode, name, one, other):
    env, showing = GridMaze(render_mode=mode), GridMaze(render_mode=mode, tables={name: {7: one}})
    assert np.array_equal(env.render(**{name: {7: one}}), showing.render())
    assert not np.array_equal(env.render(**{name: {7: other}}), showing.render())
