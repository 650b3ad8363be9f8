"""The shortcut for a pool of one does exactly what the general path does."""

import random

import numpy as np
import pytest

import tests.support.envs  # noqa: F401
from gymwire.v1 import service_pb2 as pb
from gymwire.wire.frames import frame
from gymwire.wire.values import encode
from gymwire_server.settings import Settings
from gymwire_server.worker.single_step import SingleStep
from tests.support.in_process_worker import CREDENTIALS, InProcessWorker

# Some are refused, and 3 makes one of the environments raise.
ACTIONS = [0, 1, np.int64(1), np.uint8(0), np.array(1), 3, 77, "left", None, 0.5]


def requests(seed):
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
            message.slot_actions.add(
                action=encode(draw.choice(ACTIONS[: 5 if draw.random() < 0.8 else None]))
            )
        message.order.sequence = number
        message.order.acknowledged = max(0, number - (1 if draw.random() < 0.9 else 3))
        yield frame(request.SerializeToString())


def play(env_id, takes_shortcut):
    with InProcessWorker(Settings(), env_id) as worker:
        connection = worker.connect()
        if not takes_shortcut:
            connection.single_step = None
        worker.exchange(CREDENTIALS)
        replies = []
        for request in requests(seed=0):
            (reply,) = worker.exchange(request)
            reply.server_seconds = reply.environment_seconds = 0
            for failure in reply.error.failures:
                failure.traceback = failure.traceback.splitlines()[-1]
            replies.append(reply)
        worker.disconnect()
        return replies, worker.server._log.read().entries, worker.counters.steps


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("env_id", ["CartPole-v1", "test/Echo-v0", "test/Moody-v0", "test/GlobalDice-v0"])
def test_replies_logs_and_counts_are_the_same(env_id, monkeypatch):
    answered = []

    def run(self, *arguments, original=SingleStep.run):
        answered.append(reply := original(self, *arguments))
        return reply

    monkeypatch.setattr(SingleStep, "run", run)
    replies, entries, steps = play(env_id, takes_shortcut=True)
    assert (replies, entries, steps) == play(env_id, takes_shortcut=False)
    assert entries and sum(reply is not None for reply in answered) > steps / 2
