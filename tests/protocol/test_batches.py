"""The layout of results, read with nothing but the protocol page."""

import numpy as np
import pytest
import zstandard
from google.protobuf import empty_pb2
from google.protobuf.unknown_fields import UnknownFieldSet

import gymwire
from gymwire.v1 import service_pb2 as pb
from tests.protocol.foreign import Stream, array, infos, observations, plain, refusal, tensor
from tests.support.equality import assert_same

SLOTS = 5
SPLITS = pytest.mark.parametrize("shard_sizes", [[5], [2, 3], [1, 1, 2, 1]], ids=str)
FORMS = pytest.mark.parametrize("plain_numbers", [False, True], ids=["bytes", "numbers"])


def rows_of(vector_infos):
    def row_of(level, row):
        return {
            key: row_of(values, row) if isinstance(values, dict) else values[row]
            for key, values in level.items()
            if f"_{key}" in level and level[f"_{key}"][row]
        }

    return [row_of(vector_infos, row) for row in range(SLOTS)]


def assert_columns(columns, expected):
    observed, *outcome, vector_infos = expected
    ours = plain(columns.observations)
    if isinstance(ours, dict):
        ours["word"] = tuple(ours["word"])
    assert_same(ours, observed)
    sent = [
        getattr(columns, name) for name in ("rewards", "terminated", "truncated") if columns.HasField(name)
    ]
    assert_same([array(message) for message in sent], outcome)
    np.testing.assert_equal(infos(columns.infos, SLOTS), rows_of(vector_infos))


@SPLITS
@FORMS
def test_one_batch_equals_the_python_clients(foreign, host, shard_sizes, plain_numbers):
    encoding = {"plain_numbers": plain_numbers}
    pool = foreign.pool("protocol/Sparse-v0", SLOTS, shard_sizes=shard_sizes, encoding=encoding)
    with gymwire.make_vec("protocol/Sparse-v0", SLOTS, address=host.address) as envs:
        (batch,) = foreign.Reset(pool_id=pool, seed=4).results.batches
        assert_columns(batch.columns, envs.reset(seed=4))
        for actions in np.random.default_rng(0).integers(2, size=(12, SLOTS)):
            (batch,) = foreign.Step(pool_id=pool, actions=tensor(actions)).results.batches
            assert (batch.count, batch.first_slot, batch.slots) == (SLOTS, 0, [])
            assert bool(batch.columns.rewards.numbers) == plain_numbers != bool(batch.columns.rewards.data)
            assert_columns(batch.columns, envs.step(actions))


@SPLITS
@pytest.mark.parametrize("env_id", ["test/Comings-v0", "gymwire/Signaling-v0"])
def test_one_batch_of_games_equals_the_python_clients(foreign, host, env_id, shard_sizes):
    pool = foreign.pool(env_id, SLOTS, shard_sizes=shard_sizes, spec={"kind": "KIND_PARALLEL"})
    agents = foreign.GetPool(pool_id=pool).pool.description.agents
    with gymwire.make_parallel_vec(env_id, SLOTS, address=host.address) as games:

        def compare(response, expected):
            (batch,) = response.results.batches
            assert [plain(part.agent) for part in batch.agents] == games.possible_agents
            for name, part in zip(games.possible_agents, batch.agents, strict=True):
                assert_columns(part.columns, [column[name] for column in expected])
                assert_same(array(part.alive), games.alive[name])

        compare(foreign.Reset(pool_id=pool, seed=0), games.reset(seed=0))
        shape = (8, SLOTS) if agents[0].action_space.HasField("discrete") else (8, SLOTS, 1)
        for moves in np.random.default_rng(0).integers(2, size=shape):
            sent = [{"agent": spec.agent, "action": tensor(moves)} for spec in agents]
            expected = games.step(dict.fromkeys(games.possible_agents, moves))
            compare(foreign.Step(pool_id=pool, agent_actions=sent), expected)


def test_shards_and_slots_hold_the_same_rows_as_one_batch(foreign):
    merged, sharded, single = (
        foreign.Step(
            pool_id=foreign.pool("CartPole-v1", SLOTS, seed=0, shard_sizes=[2, 3], encoding=encoding),
            slots=[1, 2, 4],
            slot_actions=[{"action": {"int_value": action}} for action in (0, 1, 1)],
        )
        for encoding in ({}, {"shards": True}, {"per_slot": True})
    )
    assert merged.results.batches[0].slots == [slot.slot for slot in single.results.slots] == [1, 2, 4]
    shards = sharded.results.batches
    assert [(shard.first_slot, shard.count, shard.slots) for shard in shards] == [(1, 1, []), (2, 2, [2, 4])]
    assert_same(np.concatenate([plain(shard.columns.observations) for shard in shards]), observations(merged))
    assert_same(
        np.stack([plain(slot.timestep.observation) for slot in single.results.slots]), observations(merged)
    )


@pytest.mark.parametrize("shard_sizes", [[2], [1, 1]], ids=str)
def test_without_shards_no_reply_needs_a_library_that_merges(foreign, shard_sizes):
    pool = {"pool_id": foreign.pool("test/Echo-v0", 2, seed=0, shard_sizes=shard_sizes)}
    sources = [{"snapshot_id": foreign.TakeSnapshot(**pool, slots=[0]).snapshot_id}]
    requests = [
        ("step", {"actions": tensor([0, 1])}),
        ("step", {"actions": tensor([0, 1]), "snapshot_after": True}),
        ("step", {"actions": tensor([0, 3])}),
        ("reset", {}),
        ("observe", {}),
        ("call", {"name": "steps"}),
        ("take_snapshot", {}),
        ("restore", {"sources": sources}),
        ("rollout", {"sources": sources, "actions": tensor([[0], [1]]), "end_states": True}),
    ]
    undecoded = foreign.channel.stream_stream(
        "/gymwire.v1.GymwireService/Stream", pb.StreamRequest.SerializeToString, empty_pb2.Empty.FromString
    )
    with Stream(undecoded) as stream:
        for name, fields in requests:
            numbers = [field.field_number for field in UnknownFieldSet(stream.ask(**{name: pool | fields}))]
            assert pb.StreamResponse.DESCRIPTOR.fields_by_name[name].number in numbers
            assert len(numbers) == len(set(numbers)), name


@pytest.mark.parametrize(
    ("dtype", "elements", "as_numbers"),
    [
        ("bool", [True, False], True),
        ("float16", [0.1, -np.inf], True),
        ("float32", [0.1, np.nan], True),
        ("int64", [2**53, -(2**53)], True),
        ("int64", [0, 2**53 + 1], False),
        ("uint64", [0, 2**64 - 1], False),
        ("complex64", [1, 2j], False),
    ],
)
def test_plain_numbers_are_used_only_where_they_are_exact(foreign, dtype, elements, as_numbers):
    pool = foreign.pool("test/Echo-v0", encoding={"plain_numbers": True, "per_slot": True})
    options = {"dict": {"entries": [{"key": {"text": "x"}, "value": tensor(elements, dtype)}]}}
    info = foreign.Reset(pool_id=pool, options=options).results.slots[0].timestep.info
    echoed = info.dict.entries[0].value.dict.entries[0].value.tensor
    assert bool(echoed.numbers) == as_numbers != bool(echoed.data)
    assert_same(array(echoed), np.array(elements, dtype))


def test_a_pool_with_per_slot_results_takes_a_batch_of_actions(foreign):
    pool = foreign.pool("test/Echo-v0", 2, seed=0, encoding={"per_slot": True})
    slots = foreign.Step(pool_id=pool, actions=tensor([2, 1])).results.slots
    assert_same([plain(slot.timestep.info) for slot in slots], [{"action": np.int64(n)} for n in (2, 1)])


def test_actions_may_be_bytes_numbers_or_zstd(foreign):
    pool = foreign.pool("test/Echo-v0", 2, seed=0)
    data, head = np.int16([2, 1]).tobytes(), {"dtype": "DTYPE_INT16", "shape": [2]}
    for form in ({"data": data}, {"numbers": [2, 1]}, {"zstd": zstandard.compress(data)}):
        (batch,) = foreign.Step(pool_id=pool, actions={"tensor": head | form}).results.batches
        assert_same(array(batch.columns.infos[0].tensor), np.int16([2, 1]))
    code, error = refusal(foreign.Step, pool_id=pool, actions={"tensor": head | {"numbers": [0.5, 1]}})
    assert (code, "0.5" in error.message) == ("INVALID_ARGUMENT", True)
