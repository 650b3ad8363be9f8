import json
from pathlib import Path

import pytest

from gymwire_envs import Cell, GridMaze, Jump, Maze
from tests.envs.support import LIVELY_MAZE, is_plain

SAMPLES = Path(__file__).parents[2] / "examples" / "mazes"

SAVED_AS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "blank-lines": lambda text: ("\n" + text.replace("\n", "\n\n")).encode(),
    "tabs": lambda text: text.replace(" ", "\t").encode(),
    "padding": lambda text: text.replace("\n", "  \t\n   ").encode(),
    "pasted": lambda text: f"```\n// from a note\n{text}```\n".encode(),
    "no-final-newline": lambda text: text.rstrip().encode(),
}


def test_the_samples():
    cliff, portal = Maze.load(SAMPLES / "cliff.txt"), Maze.load(SAMPLES / "portal.json")
    assert (cliff.rows, cliff.columns, cliff[3, 6], cliff[1, 3]) == (5, 8, Cell.goal(20), Cell("mud", -2.5))
    assert cliff[2, 3] == Cell.space(-1, [Jump.welcome(0.75), Jump.relative(1, 0, 0.25)])
    assert portal[2, 5] == Cell("lava", -50.5, is_terminal=True)
    assert portal[2, 2] == Cell.space(-1, [Jump.absolute(1, 4, 0.8), Jump.bounce_back(0.2)])


@pytest.mark.parametrize("sample", ["cliff.txt", "portal.json"])
@pytest.mark.parametrize("way", SAVED_AS)
def test_how_a_file_was_saved_does_not_matter(sample, way, tmp_path):
    (tmp_path / "maze").write_bytes(SAVED_AS[way]((SAMPLES / sample).read_text()))
    assert Maze.load(tmp_path / "maze") == Maze.load(SAMPLES / sample)


@pytest.mark.parametrize(
    ("definition", "cell"),
    [
        ("Space \u22122.5  // a typeset minus", Cell.space(-2.5)),
        ("goal +1e2", Cell.goal(100)),
        ("bounce", Cell.bounce()),
        (
            "bounce 3; WELCOME 25%; bounce_back 3/4",
            Cell.bounce(3, [Jump.welcome(0.25), Jump.bounce_back(0.75)]),
        ),
        ("space;relative( 0,-1 )", Cell.space(-1, [Jump.relative(0, -1)])),
        ("custom Exit terminal goal 5", Cell("Exit", 5, is_terminal=True, is_goal=True)),
        ("custom tree closed", Cell("tree", is_open=False)),
    ],
)
def test_definitions(definition, cell):
    assert Maze.parse(f"Sx\nx = {definition}")[0, 1] == cell


def test_numbers_in_data_may_be_quoted_or_written_with_a_point():
    jumps = [
        {"kind": "Relative", "row": 0.0, "column": "-1", "probability": "1/4"},
        {"kind": "welcome", "probability": 0.75},
    ]
    maze = Maze.from_data(
        {"grid": ["Sx"], "legend": {"x": {"kind": "space", "reward": "2.5", "jumps": jumps}}}
    )
    assert maze[0, 1] == Cell.space(2.5, [Jump.relative(0, -1, 0.25), Jump.welcome(0.75)])


def test_every_form_gives_the_same_maze():
    maze = Maze.parse(LIVELY_MAZE)
    data = maze.__gymwire_data__()
    assert is_plain(data)
    for form in (
        maze,
        LIVELY_MAZE,
        data,
        json.dumps(data),
        data | {"grid": [list(row) for row in data["grid"]]},
    ):
        assert GridMaze(form).maze == data
    assert Maze.from_data(data) == maze
    assert Maze.from_data(["S.", "#G"]) == Maze.parse("S .\n# G")


def test_a_maze_of_many_different_cells_survives_as_data():
    maze = Maze(20, 20)
    for position, _ in list(maze.items()):
        maze[position] = Cell("c", maze.observation(position) / 7, is_initial=position == (0, 0))
    assert Maze.parse(json.dumps(maze.to_data())) == maze


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n###\n\n#S?", r"cell \(1, 2\) on line 4: unknown symbol '\?'"),
        ("####\r\n#S #", r"cell \(1, 3\) on line 2: the row has 3 cells"),
        ("S.\n.S", r"cell \(1, 1\) on line 2: a second start, after cell \(0, 0\) on line 1"),
        ("Sx\nx = space; welcome 0.5", r"cell \(0, 1\) on line 1, defined on line 2: .* sum to 0.5"),
        ("Sx\nx = gaol 5", r"cell \(0, 1\) on line 1, defined on line 2: kind must be one of"),
        ("Sx\nx = space 1,5", "line 2: cannot read the reward '1,5'"),
        ("Sx\nx = space 1 000", "line 2: '000' sets reward a second time"),
        ("Sx\nx = space; welcome 1/0", "line 2: cannot read the probability"),
        ("Sx\nx = space; up 1", "line 2: cannot read the jump 'up 1'"),
        ("Sx\nx = space terminal", "line 2: a space cannot set is_terminal"),
        ("Sx\nx = custom", "line 2: a custom cell lacks the key 'name'"),
        ("S.\nxy = space", "'xy' on line 2: a symbol must be one"),
        ("Sx\nx = space\nx = hole", "line 3: 'x' was already defined on line 2"),
        ("S\nS = custom door initial terminal", "the start cannot be terminal"),
        ("..", "no start"),
        ("// nothing", "one row or more"),
        ('{"grid": [\n"S.",\n".?"]}', r"cell \(1, 1\) on line 3: unknown symbol"),
        (
            '{"grid": ["Sx"],\n"legend": {\n"x": {"kind": "goal", "reward": NaN}}}',
            "defined on line 3: reward",
        ),
        ('{"grid": ["Sx"], "legend": {"x": {"kind": "goal", "rewrd": 1}}}', "unknown key 'rewrd'"),
        (
            '{"grid": ["Sx"], "legend": {"x": {"kind": "goal", "jumps": [{"kind": "absolute"}]}}}',
            "lacks the key 'row'",
        ),
        ('{"grid": ["S"],\n"grid": ["S"]}', "'grid' appears twice"),
        ('{"grid": ["S"]\n"legend": {}}', "line 2, column 1: not valid JSON"),
        ('{"grid": [5]}', "row 0 must be a string"),
        pytest.param("[" * 5000, "nested too deeply", id="nesting"),
    ],
)
def test_errors_name_the_file_the_cell_and_the_line(text, message, tmp_path):
    (tmp_path / "bad.maze").write_bytes(text.encode())
    with pytest.raises(ValueError, match=rf"bad\.maze: .*{message}"):
        Maze.load(tmp_path / "bad.maze")


@pytest.mark.parametrize("kind", [str, Path])
def test_the_maze_argument_never_opens_a_file(kind):
    with pytest.raises(ValueError, match=r"Maze\.load"):
        GridMaze(kind(SAMPLES / "cliff.txt"))


def test_a_bounce_reward_that_is_never_paid_is_warned_of_at_the_callers_line():
    with pytest.warns(UserWarning, match="reward -5 .* no effect: .* cell in which the robot ends") as caught:
        Cell.bounce(reward=-5)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize(
    "text",
    [
        "S b G\n\nb = bounce -5",
        "S b G\n\nb = bounce -5; welcome 0, relative(0, 1) 1",
        '{"grid": ["SbG"],\n"legend":\n{"b": {"kind": "bounce", "reward": -5}}}',
    ],
)
def test_a_bounce_reward_in_a_file_is_warned_of_by_its_line(text):
    with pytest.warns(UserWarning, match="'b' on line 3: the reward -5 .* no effect") as caught:
        maze = Maze.parse(text)
    assert [warning.filename for warning in caught] == [__file__]
    assert -5 not in paid_rewards(maze)


@pytest.mark.filterwarnings("error")
def test_a_bounce_that_has_no_reward_or_can_pay_it_gives_no_warning():
    assert Cell.bounce() == Maze.parse("S b G\nb = bounce")[0, 1]
    maze = Maze.parse("S b G\nb = bounce -5; welcome 0.5, bounce back 0.5")
    assert maze[0, 1] == Cell.bounce(-5, [Jump.welcome(0.5), Jump.bounce_back(0.5)])
    assert -5 in paid_rewards(maze)


def paid_rewards(maze):
    by_state = GridMaze(maze).P.values()
    return {reward for moves in by_state for results in moves.values() for _, _, reward, _ in results}
