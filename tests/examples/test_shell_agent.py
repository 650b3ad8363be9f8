from tests.examples.running import EXAMPLES, number_after, numbers_after, run


def test_eight_attempts_go_their_own_ways_and_leave_the_parent_alone(tmp_path):
    printed = run(EXAMPLES / "shell_agent.py", tmp_path, TMPDIR=str(tmp_path))
    assert numbers_after("total", printed) == [140, 110, 140, 70, 110, 40, 95, 65]
    assert numbers_after("reward", printed) == [0] * 7 + [1]
    assert number_after("orders in the parent:", printed) == 5
    assert printed.endswith("its answer.sql: select sum(amount) from orders\n")
    assert not list(tmp_path.rglob("shop.db"))
