"""Wherever Ctrl-C comes, a call that is made again runs once, and no result is dropped."""

import asyncio
import itertools

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

import gymwire
from gymwire._envs.window import Window
from gymwire._remote.pool import RemotePool
from tests.cluster.support import TALLY, Pair, addresses
from tests.support.equality import assert_same
from tests.support.interrupts import interrupted

pytestmark = [
    pytest.mark.slow,
    # An interrupt can come between making a coroutine and starting it, or between opening a socket and keeping it.
    pytest.mark.filterwarnings("ignore:coroutine .* was never awaited"),
    pytest.mark.filterwarnings("ignore::ResourceWarning"),
]
ONES = np.ones(4, np.int64)


class EveryPoint:
    """Each call is interrupted one point later than the last, and then made again."""

    def __init__(self):
        self.interrupts = self._finished_in_a_row = 0
        self._points = itertools.count()

    def has_more(self):
        # How many points a call has depends on how often it had to wait.
        return self._finished_in_a_row < 3

    def __call__(self, work, *arguments):
        was_interrupted, result = interrupted(next(self._points), lambda: work(*arguments))
        self.interrupts += was_interrupted
        self._finished_in_a_row = 0 if was_interrupted else self._finished_in_a_row + 1
        return work(*arguments) if was_interrupted else result


@pytest.fixture
def every_point():
    yield (run := EveryPoint())
    assert run.interrupts > 20


@pytest.fixture(params=["one server", "two servers"])
def where(request, trio):
    return addresses(*trio[: 1 if request.param == "one server" else 2])


def test_a_step_of_one_environment(trio, every_point):
    with gymwire.make(TALLY, address=trio[0].address) as env:
        local = gymnasium.make(TALLY)
        env.reset(seed=0), local.reset(seed=0)
        while every_point.has_more():
            assert_same(every_point(env.step, 1), local.step(1))
            assert_same(env.step(1), local.step(1))


def test_a_reset_of_one_environment(trio, every_point):
    with gymwire.make(TALLY, address=trio[0].address) as env:
        local = gymnasium.make(TALLY)
        env.reset(seed=0), local.reset(seed=0)
        while every_point.has_more():
            assert_same(every_point(env.reset), local.reset())
            assert_same(env.step(1), local.step(1))


def test_a_step_of_a_pool(where, every_point):
    with Pair(where, TALLY, 4) as pair:
        while every_point.has_more():
            assert_same(every_point(pair.remote.step, ONES), pair.local.step(ONES))
            pair.both("step", ONES)


def test_a_step_that_ends_episodes_with_autoreset_disabled(trio, every_point):
    mode = AutoresetMode.DISABLED
    with gymwire.make_vec(
        TALLY, 4, address=addresses(*trio[:2]), autoreset_mode=mode, max_episode_steps=1
    ) as envs:
        for count in itertools.takewhile(lambda _: every_point.has_more(), itertools.count(1)):
            envs.reset(seed=0)
            assert every_point(envs.step, ONES)[0][:, 0].tolist() == [count] * 4


def test_a_method(where, every_point):
    with Pair(where, TALLY, 4) as pair:
        while every_point.has_more():
            assert every_point(pair.remote.call, "add", 1) == pair.local.call("add", 1)


def test_a_send(where, every_point):
    with Pair(where, TALLY, 4) as pair:
        while every_point.has_more():
            every_point(pair.remote.send, ONES)
            assert_same(pair.remote.recv(4)[:-1], pair.local.step(ONES))
            pair.both("step", ONES)


def test_a_recv(where, every_point):
    with Pair(where, TALLY, 4) as pair:
        while every_point.has_more():
            pair.remote.send(ONES)
            assert_same(every_point(pair.remote.recv, 4)[:-1], pair.local.step(ONES))
            pair.both("step", ONES)


def test_an_interrupted_send_that_is_not_repeated_has_started_all_of_its_steps_or_none(where):
    outcomes = set()
    with Pair(where, TALLY, 4) as pair:
        for point in itertools.count():
            if not interrupted(point, lambda: pair.remote.send(ONES))[0]:
                break
            try:
                results = pair.remote.recv(4)
            except gymwire.InvalidRequest as error:
                assert "0 slots have been sent" in str(error)
                outcomes.add("none")
            else:
                assert_same(results[:-1], pair.local.step(ONES))
                outcomes.add("all")
            pair.both("step", ONES)
    assert outcomes == {"none", "all"}


def test_a_step_that_is_drawn_for_a_person(trio, every_point, monkeypatch):
    monkeypatch.setattr(Window, "show", lambda *_: 0)
    with gymwire.make("FrozenLake-v1", address=trio[0].address, render_mode="human") as env:
        local = gymnasium.make("FrozenLake-v1")
        env.reset(seed=0), local.reset(seed=0)
        while every_point.has_more():
            assert_same(every_point(env.step, 3), local.step(3))
            assert env.get_attr("np_random").bit_generator.state == local.np_random.bit_generator.state


def test_a_step_whose_drawing_could_not_reach_the_server(proxy, monkeypatch):
    monkeypatch.setattr(Window, "show", lambda *_: 0)
    with gymwire.connect(proxy.address, timeout=1.5).make("CartPole-v1", render_mode="human") as env:
        local, frames = gymnasium.make("CartPole-v1"), env._inner._frames
        env.reset(seed=0), local.reset(seed=0)
        with monkeypatch.context() as patch:
            patch.setattr(env._inner, "_frames", lambda: (proxy.stall(), frames())[1])
            with pytest.raises(gymwire.Unavailable):
                env.step(1)
        proxy.flow()
        for _ in range(2):
            assert_same(env.step(1), local.step(1))


def test_a_task_that_is_cancelled_while_its_step_is_shown(trio, monkeypatch):
    shown = []

    def show(*_):
        shown.append(True)
        return 60 if len(shown) == 2 else 0

    async def play():
        local = gymnasium.make("CartPole-v1")
        async with await gymwire.aio.make("CartPole-v1", address=trio[0].address, render_mode="human") as env:
            await env.reset(seed=0), local.reset(seed=0)
            stepping = asyncio.ensure_future(env.step(1))
            while len(shown) < 2:
                await asyncio.sleep(0.01)
            stepping.cancel()
            await asyncio.wait([stepping])
            for _ in range(2):
                assert_same(await env.step(1), local.step(1))

    monkeypatch.setattr(Window, "show", show)
    asyncio.run(play())


@pytest.mark.parametrize("reads_first", [False, True])
def test_a_step_that_is_not_made_again_still_ends_its_episodes(trio, monkeypatch, reads_first):
    def send_and_stop(*arguments, **keywords):
        monkeypatch.undo()
        RemotePool._send(*arguments, **keywords)
        raise KeyboardInterrupt

    options = {"autoreset_mode": AutoresetMode.DISABLED, "max_episode_steps": 2}
    with gymwire.make_vec("CartPole-v1", 2, address=addresses(*trio[:2]), **options) as envs:
        envs.reset(seed=0)
        envs.step(ONES[:2])
        envs.reset(options={"reset_mask": np.array([False, True])})
        monkeypatch.setattr(RemotePool, "_send", send_and_stop)
        with pytest.raises(KeyboardInterrupt):
            envs.step(ONES[:2])
        if reads_first:
            envs.get_attr("state")
        with pytest.raises(gymwire.InvalidRequest, match="slot 0: "):
            envs.step(1 - ONES[:2])
