"""Each example runs as it is, and learns what it says."""

import re
import runpy

import pytest
from PIL import Image

from tests.examples.running import EXAMPLES, number_after, numbers_after, run, run_blocks
from tests.support.servers import ROOT

pytestmark = pytest.mark.timeout(600)


def test_the_list_names_every_example():
    linked = set(re.findall(r"\]\(([\w.]+)/?\)", (EXAMPLES / "README.md").read_text()))
    present = {path.name for path in EXAMPLES.iterdir() if not path.name.startswith((".", "_"))}
    assert linked == present - {"README.md"}


def test_gridmaze_is_solved_on_the_server_that_the_variable_names(server, tmp_path):
    children = []
    printed = run(
        EXAMPLES / "gridmaze_values.py",
        tmp_path,
        lambda process: children.extend(process.children()),
        GYMWIRE_ADDRESS=server.address,
    )
    assert not children
    assert number_after("value of the start:", printed) == number_after("return:", printed) == 5
    assert "path: down down down left left left" in printed
    assert re.search(r"^V +9.00 +8.00 +10.00 +0.00 +10.00$", printed, re.MULTILINE)
    # The slippery cell: half a chance of the hole, and half of -1 and then a value of 6.
    assert re.search(r"^Q ↓ +5.00 +-100.00 +6.00 +-47.50$", printed, re.MULTILINE)
    assert re.search(r"^policy +← +← +→ +←$", printed, re.MULTILINE)


@pytest.mark.slow
def test_the_tmaze_takes_memory(tmp_path):
    printed = run(EXAMPLES / "tmaze_memory.py", tmp_path)
    assert 46 < number_after("without memory:", printed) < 54
    assert number_after("with memory:", printed) == 100


@pytest.mark.slow
def test_two_learners_agree_on_a_code(tmp_path):
    printed = run(EXAMPLES / "signaling_code.py", tmp_path)
    assert number_after("before learning:", printed) < 40
    assert number_after("rounds:", printed) == 100
    assert numbers_after("guess ", printed) == sorted(numbers_after("message", printed)) == [0, 1, 2, 3]


@pytest.mark.slow
def test_goright_follows_the_paper_and_the_docs(tmp_path):
    printed = run(EXAMPLES / "goright_q_learning.py", tmp_path)
    assert abs(number_after("150000 steps:", printed)) < 0.1
    assert 1.2 < number_after("300000 steps:", printed) < 1.8
    page = (ROOT / "docs/environments.md").read_text()
    for steps, mean, error in re.findall(r"(\d+) steps: +(\S+) \+- (\S+)", printed)[1:]:
        assert f"| {int(steps):,} | {mean} ± {error} |" in page
    with Image.open(tmp_path / "goright_q_learning.png") as plot:
        assert (31, 119, 180) in {colour for _, colour in plot.convert("RGB").getcolors(2**20)}


@pytest.mark.slow
def test_the_pendulum_swings_up_and_stays(tmp_path):
    printed = run(EXAMPLES / "pendulum_planner.py", tmp_path)
    assert number_after("step   3:", printed) > 170
    assert number_after("last 50 steps:", printed) < 10
    assert number_after("return:", printed) > -450


@pytest.mark.slow
def test_the_search_beats_random_moves(tmp_path):
    assert "the search won 4 of 4 games" in run(EXAMPLES / "connect_four_search.py", tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("moves", "best"),
    [([6, 0, 6, 0, 6, 0], 6), ([5, 1, 5, 1, 6, 1], 1)],
    ids=["wins rather than blocks", "blocks"],
)
def test_the_search_sees_a_threat(client, moves, best):
    search = runpy.run_path(str(EXAMPLES / "connect_four_search.py"))
    game = client.make_aec("classic/connect_four-v3")
    game.reset(seed=0)
    for column in moves:
        game.step(column)
    board = game.last()[0]["observation"]
    assert search["best_column"](game, client.make_aec_vec("classic/connect_four-v3", 28)) == best
    assert (game.last()[0]["observation"] == board).all()


@pytest.mark.trainers
def test_ppo_solves_cartpole(tmp_path):
    printed = run(EXAMPLES / "sb3_ppo.py", tmp_path)
    before, after = numbers_after("mean return", printed)
    assert before < 40
    assert after >= 475


@pytest.mark.trainers
def test_ppo_in_one_file_learns_and_reaches_its_local_weights(tmp_path):
    printed = run(EXAMPLES / "cleanrl_ppo.py", tmp_path)
    returns = numbers_after("mean return", printed)
    assert returns[0] < 50
    assert returns[-1] > 150
    assert "digest of the weights" in printed
    assert printed == run(EXAMPLES / "cleanrl_ppo.py", tmp_path, flags=["--local"])


@pytest.mark.trainers
def test_the_trainers_page_runs(tmp_path):
    run_blocks("docs/trainers.md", "python trainers", tmp_path, OMP_NUM_THREADS="1")
    assert (tmp_path / "pool.snapshot").stat().st_size
