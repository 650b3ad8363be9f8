"""Each unary RPC, and the standard services."""

import secrets

import gymnasium
import numpy as np
import pytest
from google.protobuf import descriptor_pb2
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

import gymwire
from gymwire.v1 import environments_pb2 as env_pb
from gymwire.v1.values_pb2 import Value
from tests.protocol.foreign import array, observations, plain, refusal, tensor
from tests.support.equality import assert_same


def test_server_info_counts_slots_and_steps(foreign):
    before = foreign.GetServerInfo()
    foreign.Step(pool_id=foreign.pool("CartPole-v1", 3, seed=0), actions=tensor([0, 1, 0]))
    after = foreign.GetServerInfo()
    assert after.server_id == before.server_id != ""
    assert (after.workers, after.lease_seconds, after.limits["max_slots"]) == (2, 60, 500)
    assert (after.used_slots, after.free_slots) == (before.used_slots + 3, before.free_slots - 3)
    assert after.steps == before.steps + 3


def test_list_and_describe(foreign):
    listed = {e.id: list(e.kinds) for e in foreign.ListEnvironments(filter="CARTPOLE-V").environments}
    assert listed["CartPole-v1"] == [env_pb.KIND_SINGLE_AGENT]
    assert all("cartpole-v" in env_id.lower() for env_id in listed)
    described = foreign.DescribeEnvironment(spec={"id": "CartPole-v1"}, plain_numbers=True).description
    assert described.action_space.discrete.n == 2
    high = gymnasium.make("CartPole-v1").observation_space.high
    assert list(described.observation_space.box.high.numbers) == high.tolist()


def test_get_list_heartbeat_and_close(foreign):
    pool = foreign.pool("CartPole-v1", 3, shard_sizes=[1, 2])
    described = foreign.GetPool(pool_id=pool).pool
    assert (described.id, described.num_slots, described.shard_sizes) == (pool, 3, [1, 2])
    (entry,) = [entry for entry in foreign.ListPools().pools if pool.startswith(entry.label)]
    assert (entry.environment_id, entry.num_slots) == ("CartPole-v1", 3)
    assert refusal(foreign.GetPool, pool_id=entry.label)[0] == "NOT_FOUND"
    assert not foreign.Heartbeat(pool_id=pool).draining
    for _ in range(2):
        foreign.ClosePool(pool_id=pool)
    assert refusal(foreign.Heartbeat, pool_id=pool)[0] == "NOT_FOUND"


def test_reset_step_observe_and_render_equal_local(foreign):
    local = gymnasium.make("FrozenLake-v1", render_mode="ansi")
    pool = foreign.pool("FrozenLake-v1", spec={"arguments": {"render_mode": Value(text="ansi")}})
    assert observations(foreign.Reset(pool_id=pool, seed=0)) == [local.reset(seed=0)[0]]
    expected = [local.step(2)[0]]
    assert observations(foreign.Step(pool_id=pool, actions=tensor([2]))) == expected
    assert observations(foreign.Observe(pool_id=pool)) == expected
    assert [frame.text for frame in foreign.Render(pool_id=pool).frames] == [local.render()]


def test_call_set_and_get(foreign):
    pool = foreign.pool("test/Echo-v0", 2, seed=0)
    values = [{"int_value": 10}, {"int_value": 20}]
    foreign.Call(pool_id=pool, name="steps", mode="MODE_SET", arguments=values)
    assert foreign.attribute(pool, "steps", mode="MODE_GET", slots=[1]) == [20]
    keywords = {"second": Value(int_value=2)}
    assert foreign.attribute(pool, "add", arguments=[{"int_value": 1}], keywords=keywords) == [13, 23]


@pytest.mark.parametrize("inline_bytes", [0, 1 << 20])
def test_a_restored_pool_repeats_its_future(foreign, inline_bytes):
    pool = foreign.pool("CartPole-v1", 3, seed=1)
    then = observations(foreign.Observe(pool_id=pool))
    taken = foreign.TakeSnapshot(pool_id=pool, inline_bytes=inline_bytes)
    assert (bool(taken.file), bool(taken.snapshot_id)) == (bool(inline_bytes), not inline_bytes)
    source = {"file": taken.file} if inline_bytes else {"snapshot_id": taken.snapshot_id}
    future = foreign.Step(pool_id=pool, actions=tensor([0, 1, 1]))
    assert_same(observations(foreign.Restore(pool_id=pool, sources=[source])), then)
    assert foreign.Step(pool_id=pool, actions=tensor([0, 1, 1])) == future
    shuffled = foreign.Restore(pool_id=pool, sources=[source | {"indexes": [2, 0, 0]}])
    assert_same(observations(shuffled), then[[2, 0, 0]])


def test_one_step_restores_first_and_snapshots_after(foreign):
    pool = foreign.pool("CartPole-v1", 2, seed=1)
    root = [{"snapshot_id": foreign.TakeSnapshot(pool_id=pool).snapshot_id}]
    first, second = (
        foreign.Step(pool_id=pool, actions=tensor([0, 1]), restore_first=root, snapshot_after=True)
        for _ in range(2)
    )
    assert first.results == second.results
    foreign.Reset(pool_id=pool)
    child = [{"snapshot_id": first.snapshot_id}]
    assert_same(observations(foreign.Restore(pool_id=pool, sources=child)), observations(first))
    for _ in range(2):
        foreign.DeleteSnapshots(snapshot_ids=[first.snapshot_id])
    assert refusal(foreign.Restore, pool_id=pool, sources=child)[0] == "FAILED_PRECONDITION"


def test_a_fork_has_the_same_future_and_moves_alone(foreign):
    pool = foreign.pool("CartPole-v1", 4, seed=2)
    request = {"pool_id": pool, "slots": [1, 3], "order": {"sequence": 1}}
    twin = foreign.Fork(**request).pool
    assert foreign.Fork(**request).pool.id == twin.id != pool
    ahead = foreign.Step(pool_id=twin.id, actions=tensor([1, 0]))
    behind = foreign.Step(pool_id=pool, slots=[1, 3], actions=tensor([1, 0]))
    assert_same(observations(ahead), observations(behind))
    assert (ahead.results.batches[0].slots, behind.results.batches[0].slots) == ([], [1, 3])
    foreign.ClosePool(pool_id=twin.id)


def test_a_rollout_equals_local_and_leaves_the_pool_alone(foreign):
    pool = foreign.pool("Pendulum-v1", seed=3)
    before = foreign.Observe(pool_id=pool)
    plans = np.random.default_rng(0).uniform(-2, 2, (3, 4, 1))
    sources = [{"snapshot_id": foreign.TakeSnapshot(pool_id=pool).snapshot_id}]
    result = foreign.Rollout(pool_id=pool, sources=sources, actions=tensor(plans, "float64"))
    local = gymnasium.make("Pendulum-v1")
    for plan, rewards in zip(plans, array(result.rewards), strict=True):
        local.reset(seed=3)
        assert rewards.tolist() == [local.step(action)[1] for action in plan]
    assert foreign.Observe(pool_id=pool) == before


def test_a_large_snapshot_travels_in_chunks(foreign):
    pool, other = foreign.pool("protocol/Heavy-v0", seed=1), foreign.pool("protocol/Heavy-v0")
    kept = foreign.TakeSnapshot(pool_id=pool, inline_bytes=1 << 20).snapshot_id
    file, size, chunks = b"", 1, 0
    while len(file) < size:
        part = foreign.ExportSnapshot(snapshot_id=kept, offset=len(file))
        assert 0 < len(part.chunk) <= 1 << 20
        file, size, chunks = file + part.chunk, part.size, chunks + 1
    assert chunks >= 3
    assert gymwire.Snapshot.from_bytes(file).to_bytes() == file

    name, width = secrets.token_hex(16), size // 3 + 1

    def upload(offset):
        chunk = file[offset : offset + width]
        return foreign.ImportSnapshot(pool_id=other, snapshot_id=name, size=size, offset=offset, chunk=chunk)

    with_repeats = [0, 0, width, 0, 2 * width, 2 * width]
    assert [upload(offset).complete for offset in with_repeats] == [False] * 4 + [True] * 2
    foreign.Restore(pool_id=other, sources=[{"snapshot_id": name}])
    for _ in range(4):
        assert foreign.Step(pool_id=other, actions=tensor([0])) == foreign.Step(
            pool_id=pool, actions=tensor([0])
        )


def test_an_upload_with_a_gap_or_damage_is_refused(foreign):
    pool = foreign.pool("CartPole-v1", seed=0)
    file = foreign.TakeSnapshot(pool_id=pool, inline_bytes=1 << 20).file
    upload = {"pool_id": pool, "snapshot_id": secrets.token_hex(16), "size": len(file)}
    assert refusal(foreign.ImportSnapshot, **upload, offset=9, chunk=file[9:])[0] == "INVALID_ARGUMENT"
    damaged = file[:-1] + bytes([file[-1] ^ 1])
    assert refusal(foreign.ImportSnapshot, **upload, chunk=damaged)[0] == "FAILED_PRECONDITION"
    assert foreign.ImportSnapshot(**upload, chunk=file).complete


def test_a_seat_sees_its_own_agent_and_waits_for_the_other(foreign):
    pool = foreign.pool("gymwire/SignalingTurns-v0", seed=0, spec={"kind": "KIND_TURN_BASED"})
    speaker, listener = (
        foreign.OpenSeat(pool_id=pool, agents=[{"text": name}], timeout_seconds=seconds).seat.id
        for name, seconds in (("speaker", 60), ("listener", 0.05))
    )
    game = foreign.Reset(pool_id=speaker).results.slots[0].game
    assert [plain(entry.agent) for entry in game.agents] == ["speaker"]
    move = [{"action": tensor([1])}]
    assert refusal(foreign.Step, pool_id=speaker, slot_actions=move)[0] == "DEADLINE_EXCEEDED"
    (heard,) = foreign.Reset(pool_id=listener).results.slots[0].game.agents
    assert plain(heard.timestep.observation).tolist() == [1]
    assert refusal(foreign.TakeSnapshot, pool_id=listener)[0] == "PERMISSION_DENIED"
    assert refusal(foreign.Step, pool_id=pool, slot_actions=move)[0] == "INVALID_ARGUMENT"


@pytest.mark.parametrize("service", ["", "gymwire.v1.GymwireService"])
def test_health(foreign, service):
    reply = health_pb2_grpc.HealthStub(foreign.channel).Check(health_pb2.HealthCheckRequest(service=service))
    assert reply.status == reply.SERVING


def test_reflection_gives_the_service_and_the_error_detail(foreign):
    queries = [
        {"list_services": ""},
        {"file_containing_symbol": "gymwire.v1.GymwireService"},
        {"file_containing_symbol": "gymwire.v1.Error"},
    ]
    listing, *found = reflection_pb2_grpc.ServerReflectionStub(foreign.channel).ServerReflectionInfo(
        reflection_pb2.ServerReflectionRequest(**query) for query in queries
    )
    assert "gymwire.v1.GymwireService" in [entry.name for entry in listing.list_services_response.service]
    files = [reply.file_descriptor_response.file_descriptor_proto[0] for reply in found]
    names = [descriptor_pb2.FileDescriptorProto.FromString(file).name for file in files]
    assert names == ["gymwire/v1/service.proto", "gymwire/v1/errors.proto"]


def test_a_seats_bad_action_is_refused_at_once_whatever_slots_it_names(foreign):
    pool = foreign.pool(
        "gymwire/Signaling-v0", seed=0, encoding={"per_slot": True}, autoreset="AUTORESET_NONE"
    )
    speaker = foreign.OpenSeat(pool_id=pool, agents=[{"text": "speaker"}], timeout_seconds=0.2).seat.id
    foreign.Reset(pool_id=speaker)
    move = [{"agents": [{"agent": {"text": "speaker"}, "action": tensor([9])}]}]
    assert refusal(foreign.Step, pool_id=speaker, slots=[1], slot_actions=move)[0] == "INVALID_ARGUMENT"
