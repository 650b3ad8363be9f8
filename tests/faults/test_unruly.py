"""An environment may fork, or raise any `BaseException`, in any call. Its worker and its neighbours go on."""

import signal

import numpy as np
import psutil
import pytest

import gymwire
from gymwire import EnvError
from gymwire_server.worker.pulse import reraise_if_cancelled
from tests.faults.unruly import ENDINGS, ERRORS, FORKER, UNRULY, Orders
from tests.support.servers import ServerProcess, eventually


@pytest.fixture(scope="module")
def server():
    with ServerProcess(imports="tests.faults.unruly", allow_files="fuses", workers=1) as process:
        yield process


@pytest.fixture
def orders(tmp_path):
    return Orders(tmp_path)


@pytest.fixture
def neighbour(client):
    """Checks at the end of a test that it has taken no step but its own, in the same worker."""
    env = client.make(UNRULY)
    env.reset()
    *_, info = env.step(0)
    yield env
    assert [env.step(0) for _ in range(5)] == [(count, 0.0, False, False, info) for count in range(2, 7)]


def reach(moment, client, orders, deed):
    """Gives the order, and then makes the call in which a new environment follows it."""
    if moment == "build":
        orders.give(moment, deed)
    env = client.make(UNRULY, fuses=str(orders.folder))
    env.reset()
    env.step(0)
    saved = env.snapshot()
    orders.give("step" if moment == "rollout" else moment, deed)
    match moment:
        case "reset":
            env.reset()
        case "step" | "space":
            assert [env.step(1)[0], env.step(0)[0]] == [2, 3]
        case "render":
            env.render()
        case "method":
            env.call("method")
        case "save":
            env.snapshot()
        case "load":
            env.restore(saved)
        case "rollout":
            env.rollout(saved, np.ones((1, 2), np.int64))
        case "close":
            env.close()


MOMENTS = ["build", "reset", "step", "space", "render", "method", "save", "load", "rollout"]


@pytest.mark.parametrize("moment", [*MOMENTS, "close"])
@pytest.mark.parametrize("ending", ENDINGS)
def test_a_forked_child_ends_where_it_leaves_the_environment(client, orders, neighbour, moment, ending):
    reach(moment, client, orders, ending)
    eventually(orders.statuses)
    assert orders.statuses() == {ENDINGS[ending]}


def test_a_child_of_native_code_never_answers(client, orders, neighbour):
    reach("step", client, orders, "native")
    assert orders.statuses() == {-signal.SIGSEGV}


def test_multiprocessing_works(client, neighbour):
    assert client.make(UNRULY).call("squares", 4) == [0, 1, 4, 9]


def test_a_child_holds_none_of_the_workers_sockets_or_memory(client, neighbour):
    child = psutil.Process(client.make(UNRULY).call("leave_a_child"))
    try:
        eventually(lambda: not child.net_connections("all"))
        assert not [area.path for area in child.memory_maps() if "memfd:gymwire" in area.path]
    finally:
        child.kill()


@pytest.mark.slow
def test_a_child_ends_in_a_trial_too(client):
    env = client.make(FORKER)
    assert env.reset(seed=0)[0] == ENDINGS["exit"]
    env.snapshot(verify=True)


@pytest.mark.parametrize("moment", MOMENTS)
def test_any_exception_is_the_slots_own(client, tmp_path, neighbour, moment):
    for name in ERRORS:
        (folder := tmp_path / name).mkdir()
        # Saving and loading report ordinary exceptions as a refusal of the snapshot.
        is_refusal = name == "StopIteration" and moment in ("save", "load")
        with pytest.raises(gymwire.SnapshotError if is_refusal else EnvError, match=name):
            reach(moment, client, Orders(folder), name)


@pytest.mark.parametrize("name", ERRORS)
def test_only_the_slot_that_raised_fails(client, orders, neighbour, name):
    envs = client.make_vec(UNRULY, 3, fuses=str(orders.folder))
    envs.reset()
    envs.step(np.zeros(3, np.int64))
    orders.give("step", name)
    with pytest.raises(EnvError) as caught:
        envs.step(np.array([0, 1, 0]))
    assert (caught.value.slots, caught.value.type) == ([1], name)
    assert list(caught.value.results[0]) == [2, 2]


@pytest.mark.parametrize("name", ERRORS)
def test_an_exception_in_a_checkpoint_or_in_close_harms_nobody(client, orders, neighbour, name):
    env = client.make(UNRULY, fuses=str(orders.folder), pool=gymwire.PoolOptions(failover=False))
    orders.give("save", name)
    orders.give("close", name)
    env.reset()
    assert env.step(0)[0] == 1
    env.close()


def test_cancelled_work_is_told_from_an_environments_generator_exit():
    caught = []

    def work(inner):
        try:
            yield from inner
        except BaseException as error:
            reraise_if_cancelled(error)
            caught.append(error)

    def environment():
        yield
        raise GeneratorExit

    cancelled = work(environment())
    next(cancelled)
    cancelled.close()
    assert not caught
    list(work(environment()))
    assert len(caught) == 1
