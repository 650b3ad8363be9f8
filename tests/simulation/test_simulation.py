"""No sequence of faults changes a trajectory, loses a slot or hangs a call."""

import subprocess
import sys
from collections import Counter

import pytest

from gymwire._envs.sent_steps import SentSteps
from gymwire._remote.part import Part
from gymwire._remote.repeats import Repeats
from gymwire_server.front.shard_handle import ShardHandle
from gymwire_server.worker.replies import Replies
from tests.simulation.faults import KINDS
from tests.simulation.world import SimulationFailure, World
from tests.support.servers import ROOT

pytestmark = [
    pytest.mark.simulation,
    # An interrupt can come between making a coroutine and starting it.
    pytest.mark.filterwarnings("ignore:coroutine .* was never awaited"),
]
BATCHES, FAULTS_A_BATCH = 10, 1000


@pytest.mark.parametrize("batch", range(BATCHES))
def test_a_thousand_faults(batch):
    struck, seed = Counter(), batch * 1000
    while struck.total() < FAULTS_A_BATCH or set(struck) != set(KINDS):
        struck += World(seed).run().faults.struck
        seed += 1


def test_a_seed_repeats_its_run_in_another_process():
    World(6).run()
    events = World(7).run().events
    command = [sys.executable, "-m", "tests.simulation", "7"]
    assert subprocess.check_output(command, cwd=ROOT, text=True).splitlines() == events
    assert len(events) > 100


def give_slots_up_when_no_worker_starts(patch):
    def believe_every_loss(part, call, response):
        part.server_losses = response.losses
        on_reply(part, call, response)

    on_reply = Part._on_reply
    patch.setattr(ShardHandle, "_open_patiently", ShardHandle.open)
    patch.setattr(Part, "_on_reply", believe_every_loss)


def forget_a_call_once_its_reply_has_come(patch):
    patch.setattr(Repeats, "unseen", lambda repeats: repeats._calls if repeats._is_unfinished else ())


def drop_the_results_of_an_interrupted_recv(patch):
    def note_recv(sent, calls):
        sent._calls = [call for call in sent.calls() if call not in calls]

    patch.setattr(SentSteps, "note_recv", note_recv)


def leave_stored_replies_out_of_checkpoints(patch):
    patch.setattr(Replies, "save", lambda _: b"")


@pytest.mark.parametrize(
    ("bug", "symptom"),
    [
        (give_slots_up_when_no_worker_starts, "EnvLost"),
        (forget_a_call_once_its_reply_has_come, "AssertionError"),
        (drop_the_results_of_an_interrupted_recv, "InvalidRequest|Hang"),
        (leave_stored_replies_out_of_checkpoints, "AssertionError"),
    ],
)
def test_a_bug_that_is_put_in_is_found(monkeypatch, bug, symptom):
    bug(monkeypatch)
    with pytest.raises(SimulationFailure, match=f"^({symptom})"):
        for seed in range(100):
            World(seed).run()
