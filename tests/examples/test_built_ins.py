"""The examples that show what a built-in environment is for."""

import re

import pytest

from tests.examples.running import EXAMPLES, number_after, numbers_after, run
from tests.support.servers import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


def test_random_walks_reach_the_goal_as_often_as_the_table_says(tmp_path):
    printed = run(EXAMPLES / "gridmaze_random_walk.py", tmp_path)
    rewards = numbers_after(", reward", printed)
    assert rewards[-1] == (10 if "the robot reached the goal" in printed else -100)
    assert sum(rewards) == number_after("with a return of", printed)
    exact = number_after("the exact chance:", printed)
    assert 1 < exact < 50
    # The standard error of the share is about 0.11 points.
    assert number_after("the share that reached the goal:", printed) == pytest.approx(exact, abs=0.4)


def test_the_near_prize_distracts_and_the_docs_say_so(tmp_path):
    printed = run(EXAMPLES / "double_goright_distraction.py", tmp_path)
    near, far = numbers_after("at the near prize:", printed), numbers_after("at the far prize:", printed)
    distracted, control, hopeful = numbers_after("return:", printed)
    assert near[0] >= 18 and min(far[1:]) >= 15
    assert distracted < min(control, hopeful) <= number_after("the best possible:", printed)
    page = (ROOT / "docs/environments.md").read_text()
    for row in re.findall(r"near prize: +(\d+) .* far prize: +(\d+) .* return: +(\d+)", printed):
        assert f"| {' | '.join(row)} |" in page
