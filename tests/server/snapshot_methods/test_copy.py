"""The attribute copy, on environments as users write them."""

import ctypes
import functools
import io
import random
import tempfile
import threading
import weakref
from collections import deque, namedtuple

import cloudpickle
import gymnasium as gym
import numpy as np
import pettingzoo
import pygame
import pytest
from gymnasium.utils import EzPickle

from gymwire_server.snapshot_methods import StateError, check_reseed, choose_method, register_adapter
from tests.server.snapshot_methods.support import in_another_process, obstacle, play, restored, started


class Walk(gym.Env):
    def __init__(self):
        self.action_space = gym.spaces.Discrete(3)
        self.observation_space = gym.spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), self.np_random.random(), False, False, {}


class Rebuilt(EzPickle):
    def __init__(self):
        EzPickle.__init__(self)
        self.count = 0


class Slotted:
    __slots__ = ("owner", "unset")


def copy_of(**attributes):
    method, source = started(Walk)
    vars(source).update({name: make(source) for name, make in attributes.items()})
    return source, restored(Walk, method, method.capture(source))


def test_spaces_keep_their_identity_and_their_generators():
    method, source = started(Walk)
    target = Walk()
    space = target.observation_space
    method.stage(target, method.capture(source))()
    assert target.observation_space is space
    assert play(target, 5) == play(source, 5)


def test_a_space_held_only_by_a_cache_is_restored():
    class Cached(pettingzoo.ParallelEnv):
        def __init__(self):
            self.possible_agents = ["a"]

        @functools.cache  # noqa: B019
        def action_space(self, agent):
            return gym.spaces.Discrete(10**9)

    source, target = Cached(), Cached()
    source.action_space("a").sample()
    method = choose_method(source)
    method.stage(target, method.capture(source))()
    assert target.action_space("a").sample() == source.action_space("a").sample()


def test_aliases_and_views_survive_and_targets_share_nothing():
    method, source = started(Walk)
    source.board = np.asfortranarray(np.arange(12.0).reshape(3, 4))
    source.row, source.same = source.board[1, ::-1], [source.board, source.np_random]
    state = method.capture(source)
    first, second = restored(Walk, method, state), restored(Walk, method, state)
    first.row[0] = -1
    assert first.board[1, 3] == -1
    assert first.board.flags.f_contiguous
    assert first.same[0] is first.board
    assert first.same[1] is first.np_random
    assert np.array_equal(second.board, source.board)
    assert second.board[1, 3] == 7


@pytest.mark.parametrize(
    "array",
    [
        np.full(9000, 255, np.uint8),
        np.r_[np.zeros(9000), -0.0],
        np.zeros((0, 3)),
        np.array(1.5),
        np.array([(1, 2.0)], [("a", ">i2"), ("b", "f4")]),
        np.array(["left", "up"]),
        np.broadcast_to(np.arange(3), (2, 3)),
        np.arange(24).reshape(2, 3, 4).transpose(1, 0, 2).copy("K"),
        np.frombuffer(b"abcd", np.uint8),
    ],
)
def test_arrays_come_back_as_they_were(array):
    copied = copy_of(array=lambda env: array)[1].array
    assert (copied.dtype, copied.shape, copied.tobytes()) == (array.dtype, array.shape, array.tobytes())
    assert copied.flags.writeable == array.flags.writeable
    assert copied.strides == array.strides or not array.size


def test_nested_objects_are_copied_past_their_own_pickling():
    def nested(env):
        rebuilt, slotted = Rebuilt(), Slotted()
        rebuilt.count, slotted.owner = 7, env
        return deque([rebuilt, slotted], maxlen=2)

    source, target = copy_of(nested=nested, helper=lambda env: random.Random(3))
    assert target.nested[0].count == 7
    assert target.nested[1].owner is target
    assert not hasattr(target.nested[1], "unset")
    assert target.helper.random() == source.helper.random()


def test_closures_keep_shared_variables_and_point_at_the_target():
    def closures(env):
        count = 5

        def bump():
            nonlocal count
            count += 1

        return bump, lambda: (count, env), env.step, np.random.random

    source, target = copy_of(closures=closures)
    bump, look, step, draw = target.closures
    bump()
    assert look() == (6, target)
    assert source.closures[1]() == (5, source)
    assert step.__self__ is target
    assert draw.__self__ is np.random.random.__self__


def test_set_attributes_are_carried_and_later_ones_removed():
    build = functools.partial(gym.make, "CartPole-v1")
    method, env = started(build)
    env.set_wrapper_attr("gravity", 1.0)
    state = method.capture(env)
    env.set_wrapper_attr("gravity", 2.0)
    env.set_wrapper_attr("note", "later")
    method.stage(env, state)()
    assert env.unwrapped.gravity == 1.0
    assert not env.has_wrapper_attr("note")


NOTEBOOK = """
import dataclasses, enum, gymnasium as gym

class Phase(enum.Enum):
    DAY = 0
    NIGHT = 1

@dataclasses.dataclass
class Coin:
    value: float

NOTHING = object()

class Mine(gym.Env):
    def __init__(self):
        self.action_space = self.observation_space = gym.spaces.Discrete(2)
        self.worth = lambda coin: coin.value * isinstance(coin, Coin)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.phase, self.coin, self.held = Phase.DAY, Coin(1.0), NOTHING
        return 0, {}

    def step(self, action):
        reward = self.worth(self.coin) + (self.held is NOTHING)
        self.phase = Phase.NIGHT if self.phase is Phase.DAY else Phase.DAY
        self.coin = Coin(self.np_random.random())
        return self.phase.value, reward, False, False, {}
"""


def notebook_class():
    namespace = {"__name__": "__main__"}
    exec(NOTEBOOK, namespace)
    return namespace["Mine"]


def test_notebook_classes_resolve_to_those_of_the_target():
    method, source = started(cloudpickle.loads(cloudpickle.dumps(notebook_class())), steps=4)
    state, run_again = method.capture(source), notebook_class()
    assert method.name == "copy"
    assert in_another_process(lambda: play(restored(run_again, method, state), 6)) == play(source, 6)


@pytest.mark.parametrize(
    "make",
    [
        threading.Lock,
        threading.Event,
        io.StringIO,
        random.SystemRandom,
        object,
        lambda: ctypes.c_int(1),
        lambda: (number for number in range(3)),
        lambda: namedtuple("Made", "at_run_time")(1),
        lambda: [1, pygame.Surface((4, 4)).subsurface((0, 0, 2, 2))],
        lambda: weakref.finalize(Walk, print),
        tempfile.TemporaryDirectory,
    ],
)
def test_a_handle_that_appears_later_is_refused_by_name(make):
    method, env = started(Walk)
    env.extra = {"deep": make()}
    with pytest.raises(StateError, match=r"holds a .* in `extra`.*register an adapter"):
        method.capture(env)
    assert "`extra`" in obstacle(env)


@pytest.mark.parametrize(("flags", "depth"), [(0, 32), (pygame.SRCALPHA, 32), (0, 24), (0, 16), (0, 8)])
def test_a_canvas_comes_back_with_its_pixels_and_settings(flags, depth):
    def painted(env):
        canvas = pygame.Surface((5, 3), flags, depth)
        canvas.fill((200, 100, 50, 30))
        canvas.set_at((1, 1), (0, 0, 255, 255))
        canvas.set_colorkey((0, 0, 255))
        canvas.set_clip((1, 0, 3, 2))
        return {"layers": [canvas]}

    def facts(env):
        (canvas,) = env.art["layers"]
        below = pygame.Surface((5, 3))
        below.blit(canvas, (0, 0))
        return pygame.image.tobytes(below, "RGB"), canvas.get_bitsize(), canvas.get_clip(), canvas.get_alpha()

    source, target = copy_of(art=painted)
    assert facts(target) == facts(source)
    assert target.art["layers"][0] is not source.art["layers"][0]


def test_looking_for_an_obstacle_runs_no_finalizer():
    released = []

    class Handle:
        def __del__(self):
            released.append(self)

    env = Walk()
    env.handle = Handle()
    assert "Handle in `handle`" in obstacle(env)
    assert released == []


def test_a_registered_adapter_serves_subclasses():
    class Native(Walk):
        def __init__(self):
            super().__init__()
            self.counter = ctypes.c_int(0)
            self.alias = [self.counter]

    class Child(Native):
        pass

    class CounterAdapter:
        attributes = ("counter",)

        def capture(self, env):
            return env.counter.value

        def stage(self, env, saved):
            return lambda: setattr(env.counter, "value", saved)

    register_adapter(Native, CounterAdapter())
    method, source = started(Child)
    source.counter.value = 4
    target = restored(Child, method, method.capture(source))
    assert (method.name, target.counter.value) == ("adapter", 4)
    assert target.alias[0] is target.counter is not source.counter
    with pytest.raises(StateError, match=r"`alias`|`counter`"):
        check_reseed(source)
    with pytest.raises(TypeError, match="lacks attributes"):
        register_adapter(Native, object())
