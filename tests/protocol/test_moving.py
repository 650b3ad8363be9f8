"""Follows the protocol page's recipes for a drain and for a failover."""

import signal

from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.protocol.foreign import Foreign, refusal, tensor
from tests.support.servers import ServerProcess


def play(stream, pool, actions):
    replies = [stream.ask(step={"pool_id": pool, "actions": tensor([action] * 3)}) for action in actions]
    assert all(reply.HasField("step") for reply in replies)
    return [(reply.digest, reply.step) for reply in replies]


def test_a_pool_leaves_a_draining_server_and_its_journal_replays_elsewhere(foreign):
    with (
        ServerProcess(workers=1, drain_seconds=100) as leaving,
        Foreign(leaving.address) as old,
        old.stream([("gymwire-notices", "1")]) as stream,
    ):
        pool = old.pool("CartPole-v1", 3, seed=5)
        shard_sizes = stream.ask(get_pool={"pool_id": pool}).get_pool.pool.shard_sizes
        leaving.process.send_signal(signal.SIGTERM)
        notice = stream.receive()
        assert (notice.id, notice.draining, notice.WhichOneof("response")) == (0, True, None)
        assert old.Heartbeat().draining and old.GetServerInfo().draining
        assert stream.ask(observe={"pool_id": pool}).draining
        health = health_pb2_grpc.HealthStub(old.channel).Check(health_pb2.HealthCheckRequest())
        assert health.status == health.NOT_SERVING
        assert refusal(old.CreatePool, spec={"id": "CartPole-v1"})[0] == "UNAVAILABLE"
        assert refusal(old.DescribeEnvironment, spec={"id": "Pendulum-v1"})[0] == "UNAVAILABLE"
        assert refusal(old.Fork, pool_id=pool)[0] == "UNAVAILABLE"

        checkpoint = old.TakeSnapshot(pool_id=pool, include_failed=True, inline_bytes=1 << 20).file
        journal = play(stream, pool, [1] * 15)
        old.ClosePool(pool_id=pool)
        assert leaving.process.wait(60) == 0

    assert refusal(foreign.Observe, pool_id=pool)[0] == "NOT_FOUND"
    pool = foreign.pool("CartPole-v1", 3, shard_sizes=shard_sizes)
    with foreign.stream() as stream:
        foreign.Restore(pool_id=pool, sources=[{"file": checkpoint}])
        assert play(stream, pool, [1] * 15) == journal
        foreign.Restore(pool_id=pool, sources=[{"file": checkpoint}])
        assert play(stream, pool, [0])[0][0] != journal[0][0]
