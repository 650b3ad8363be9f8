"""What a client's log keeps alive counts towards its limit."""

import gc
import os
import weakref

from gymwire import PoolOptions
from gymwire._remote.call import Call
from gymwire._remote.failover_log import FailoverLog, LogLimits
from gymwire._remote.snapshot_data import Selection, SnapshotData
from gymwire.v1 import service_pb2 as pb
from gymwire.wire.contents import content_of_data


def test_the_files_in_a_restored_snapshot_count():
    data = SnapshotData(1, b"a short list of files")
    data.contents = [content_of_data(bytes(1000))]
    log = FailoverLog(range(1), LogLimits(max_bytes=2000, max_seconds=60))
    log.record(Call(pb.StreamRequest(), "restore", [Selection(data, range(1))]), pb.StreamResponse())
    assert log.is_due()


def test_steps_from_snapshots_do_not_keep_them_all(client, env_id):
    with client.make(env_id, pool=PoolOptions(max_journal_bytes=100_000)) as env:
        env.reset(seed=0, options={"task": os.urandom(20_000).hex()})
        snapshot = env.snapshot()
        first = weakref.ref(snapshot._selections[0].data)
        for _ in range(10):
            env.step_from(snapshot, "go")
            snapshot = env.snapshot()
        gc.collect()
        assert first() is None
