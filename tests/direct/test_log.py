"""A worker's log, and the replies that must outlive the worker."""

import numpy as np
import pytest

from gymwire.wire.values import decode, encode
from gymwire_server.shared_memory import shard_log
from gymwire_server.shared_memory.files import anonymous_file
from gymwire_server.shared_memory.shard_log import Checkpoint, ShardLog
from gymwire_server.shared_memory.shard_table import ROW_BYTES
from gymwire_server.worker_protocol import Task
from tests.cluster.support import TALLY
from tests.faults.support import kill
from tests.support.raw_direct import RawDirect
from tests.support.raw_stream import spec


def test_replies_that_were_never_acknowledged_outlive_their_worker(server, stream):
    pool = stream.ask(create_pool={"spec": spec(TALLY), "autoreset": "AUTORESET_NONE"}).pool
    # The unseeded reset is followed by a checkpoint, which must hold its reply. The steps are in the log.
    requests = [{"reset": {"pool_id": pool.id, "order": {"sequence": 1}}}]
    for sequence in (2, 3, 4):
        order, actions = {"sequence": sequence}, encode(np.array([sequence]))
        requests.append({"step": {"pool_id": pool.id, "order": order, "actions": actions}})
    with RawDirect.to_shard(pool.direct) as connection:
        replies = [getattr(connection.ask(**request), *request) for request in requests]
    kill(server.workers())
    assert [stream.ask(**request) for request in requests] == replies
    assert decode(stream.ask(call={"pool_id": pool.id, "name": "total"}).values[0]) == 9


@pytest.fixture
def log():
    with anonymous_file("test") as file:
        yield ShardLog(file.fileno(), 3, memoryview(bytearray(ROW_BYTES)).cast("Q"))


class Killed(BaseException):
    pass


@pytest.mark.parametrize("checkpoints", [1, 2])
@pytest.mark.parametrize(
    "write", [lambda log: log.append(Task(b"new"), 2), lambda log: log.restart(Checkpoint((), b"new"))]
)
def test_a_write_that_is_cut_short_leaves_the_log_as_it_was(log, monkeypatch, checkpoints, write):
    def write_half(descriptor, record, offset, original=shard_log.os.pwrite):
        original(descriptor, record[: len(record) // 2], offset)
        raise Killed

    for _ in range(checkpoints):
        log.restart(Checkpoint((), b"old"))
    log.append(Task(b"old"), 1)
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(shard_log.os, "pwrite", write_half)
        write(log)
    log.append(Task(b"later"), 3)
    read = log.read()
    assert (read.checkpoint, read.entries) == (
        Checkpoint((), b"old"),
        [(Task(b"old"), 1), (Task(b"later"), 3)],
    )


def test_a_log_with_a_gap_is_never_replayed(log, monkeypatch):
    def refuse(*_):
        raise OSError("no space")

    with monkeypatch.context() as patch:
        patch.setattr(shard_log.os, "pwrite", refuse)
        log.append(Task(b"missing"), 1)
    log.append(Task(b"next"), 2)
    assert "no memory" in log.read().checkpoint.unrecoverable
    log.restart(Checkpoint((), b"whole"))
    assert log.read().checkpoint == Checkpoint((), b"whole")
