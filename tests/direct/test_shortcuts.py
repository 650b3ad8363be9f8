"""A worker's shortcuts do exactly what the general path does."""

import random

import numpy as np
import pytest

import tests.support.envs  # noqa: F401
from gymwire import Json
from gymwire.v1 import service_pb2 as pb
from gymwire.wire.frames import frame
from gymwire.wire.values import encode
from gymwire_server.settings import Settings
from gymwire_server.worker import pulse
from gymwire_server.worker.shortcuts import Shortcut
from tests.support.in_process_worker import CREDENTIALS, InProcessWorker
from tests.wire.text_envs import BAD_SUM, SEARCH

# Some are refused, and 3 makes one of the environments raise.
ACTIONS = [np.int64(1), np.uint8(0), np.array(1), 3, 3, 3, 77, "left", None, 0.5]
# A schema refuses some. Others come back in an observation that MessagePack cannot hold.
LARGE_SUM = {"name": "add", "arguments": {"terms": [2**70]}}
CALLS = [BAD_SUM, LARGE_SUM, {"name": "add", "arguments": {"terms": (1, 2)}}, *[SEARCH] * 9]


def draw_action(draw, space):
    if draw.random() < 0.05:
        return draw.choice(ACTIONS)
    if isinstance(space, Json):
        return draw.choice(CALLS) if "oneOf" in space.schema else "é" * draw.randint(0, 9000)
    return (
        np.array([draw.uniform(-1, 1) for _ in range(space.shape[0])]) if space.shape else draw.choice([0, 1])
    )


def requests(seed, count, space):
    draw = random.Random(seed)
    for index in range(200):
        # Now and then a repeat, or an old request whose reply is gone.
        sequence = index + 1
        number = sequence if draw.random() < 0.9 else max(1, sequence - draw.randint(1, 3))
        request = pb.StreamRequest(id=index + 1)
        if index == 0 or draw.random() < 0.15:
            message = request.reset
            message.seed = index
        else:
            message = request.step
            message.packed_results = draw.random() < 0.95
            message.own_rows = draw.random() < 0.3
            actions = [draw_action(draw, space) for _ in range(count)]
            if count == 1:
                message.slot_actions.add(action=encode(actions[0]))
            else:
                # A list if they are not all alike.
                is_alike = len({(type(action), np.shape(action)) for action in actions}) == 1
                message.actions.CopyFrom(encode(np.array(actions) if is_alike else actions))
        message.order.sequence = number
        message.order.acknowledged = max(0, number - (1 if draw.random() < 0.9 else 3))
        yield frame(request.SerializeToString())


def play(env_id, count, takes_shortcut):
    with InProcessWorker(Settings(), env_id, count) as worker:
        connection = worker.connect()
        if not takes_shortcut:
            connection.shortcut = None
        worker.exchange(CREDENTIALS)
        replies = []
        for request in requests(0, count, worker.server.shard.host.env(0).action_space):
            (reply,) = worker.exchange(request)
            reply.server_seconds = reply.environment_seconds = 0
            for failure in reply.error.failures:
                failure.traceback = failure.traceback.splitlines()[-1]
            replies.append(reply)
        worker.disconnect()
        return replies, worker.server._log.read().entries, worker.counters.steps


@pytest.fixture
def answered(monkeypatch):
    """What each call of a shortcut gave."""
    replies = []

    def run(self, *arguments, original=Shortcut.run):
        replies.append(reply := original(self, *arguments))
        return reply

    monkeypatch.setattr(Shortcut, "run", run)
    return replies


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize(
    "env_id", ["CartPole-v1", "Hopper-v5", "test/Echo-v0", "test/Moody-v0", "test/GlobalDice-v0"]
)
@pytest.mark.parametrize("slice_seconds", [10, 0])
def test_replies_logs_and_counts_are_the_same(env_id, count, slice_seconds, answered, monkeypatch):
    """With no time in its slice, a step gives way before every slot."""
    monkeypatch.setattr(pulse, "_SLICE_SECONDS", slice_seconds)
    replies, entries, steps = play(env_id, count, takes_shortcut=True)
    assert (replies, entries, steps) == play(env_id, count, takes_shortcut=False)
    assert entries and sum(reply is not None for reply in answered) > steps / count / 3


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("env_id", ["text/Chat-v0", "text/Desk-v0"])
def test_text_and_json_are_answered_by_the_shortcut_alone(env_id, answered):
    replies, entries, steps = play(env_id, 1, takes_shortcut=True)
    assert (replies, entries, steps) == play(env_id, 1, takes_shortcut=False)
    assert entries and sum(isinstance(reply, bytes) for reply in answered) > steps / 3
