import json
import os
import subprocess
import sys

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

import gymwire
from gymwire import AtCapacity, Denied, SnapshotError
from gymwire.errors import UnknownPool
from gymwire.v1 import service_pb2 as pb
from tests.support.raw_stream import SERVICE, RawStream, create, spec, step
from tests.support.servers import ServerProcess

TOKENS = {name: f"token-of-{name}-8f3a" for name in ("ada", "bob", "small", "default")}
QUOTAS = {"ada": {}, "bob": {}, "small": {"max_pools": 2, "max_slots": 5, "max_snapshot_bytes": 20_000}}


@pytest.fixture(scope="module")
def server():
    tenants = json.dumps({name: {"token": TOKENS[name], **quota} for name, quota in QUOTAS.items()})
    with ServerProcess(workers=1, token=TOKENS["default"], tenants=tenants, log_level="debug") as process:
        yield process


@pytest.mark.parametrize(
    "token", [None, "wrong", TOKENS["ada"][:-1], TOKENS["ada"] + "x", TOKENS["ada"].upper()]
)
def test_a_missing_or_wrong_token_is_denied(server, token):
    with pytest.raises(Denied, match="token"):
        gymwire.connect(server.address, token=token)


@pytest.mark.parametrize("header", [None, "Bearer ", TOKENS["ada"], f"Basic {TOKENS['ada']}"])
def test_every_method_needs_the_token_and_health_checks_do_not(server, header):
    metadata = [("authorization", header)] if header else None
    with RawStream(server.address, TOKENS["ada"]) as stream:
        for method in pb.DESCRIPTOR.services_by_name["GymwireService"].methods:
            with pytest.raises(grpc.RpcError) as caught:
                stream.channel.unary_unary(SERVICE + method.name)(b"", metadata=metadata, timeout=30)
            assert caught.value.code() is grpc.StatusCode.UNAUTHENTICATED
        health = health_pb2_grpc.HealthStub(stream.channel).Check(health_pb2.HealthCheckRequest(), timeout=30)
        assert health.status == health.SERVING


def test_tokens_are_never_logged_or_shown(server):
    with gymwire.connect(server.address, token=TOKENS["ada"]) as client:
        env = client.make("CartPole-v1")
        env.reset()
        shown = [repr(client), repr(env), repr(env.spec), env.detach()]
    with pytest.raises(Denied) as caught:
        gymwire.connect(server.address, token="mistyped-8f3a")
    with RawStream(server.address, TOKENS["bob"]) as stream:
        shown += [str(caught.value), str(stream.ask(get_server_info={})), server.log()]
    assert "opened pool" in server.log()
    assert not [text for text in shown if "8f3a" in text]
    assert not [text for worker in server.workers() for text in worker.environ().values() if "8f3a" in text]


@pytest.mark.parametrize("stranger", ["bob", "default"])
def test_a_tenant_cannot_see_or_touch_what_another_has(server, stranger):
    with (
        RawStream(server.address, TOKENS["ada"]) as ada,
        RawStream(server.address, TOKENS[stranger]) as other,
    ):
        pool, own = create(ada, "CartPole-v1"), create(other, "CartPole-v1")
        kept = ada.ask(take_snapshot={"pool_id": pool}).snapshot_id
        assert [entry.label for entry in other.ask(list_pools={}).pools] == [own[:6]]

        for field in pb.StreamRequest.DESCRIPTOR.oneofs[0].fields:
            if "pool_id" in field.message_type.fields_by_name and field.name != "close_pool":
                with pytest.raises(UnknownPool):
                    other.ask(**{field.name: {"pool_id": pool}})
        sources = [{"snapshot_id": kept}]
        for request in (
            {"export_snapshot": {"snapshot_id": kept}},
            {"restore": {"pool_id": own, "sources": sources}},
            {"rollout": {"pool_id": own, "sources": sources, "count": 1, "max_steps": 1}},
            {"step": {**step(own, [0]), "restore_first": sources}},
        ):
            with pytest.raises(SnapshotError, match="expired"):
                other.ask(**request)
        other.ask(close_pool={"pool_id": pool})
        other.ask(delete_snapshots={"snapshot_ids": [kept]}, release=[kept])
        other.ask(close_pool={"pool_id": own})
        ada.ask(restore={"pool_id": pool, "sources": sources})

        keyed = {"spec": spec("CartPole-v1"), "key": f"the same key as {stranger}"}
        first, again, theirs = (stream.ask(create_pool=keyed).pool.id for stream in (ada, ada, other))
        assert first == again != theirs
        other.ask(close_pool={"pool_id": theirs})


def test_each_tenant_has_its_own_quota(server):
    small, ada = (gymwire.connect(server.address, token=TOKENS[name]) for name in ("small", "ada"))
    with small, ada:
        envs = small.make_vec("CartPole-v1", 4)
        envs.reset(seed=0)
        for attempt in (lambda: small.make_vec("CartPole-v1", 2), envs.fork):
            with pytest.raises(AtCapacity, match="this token's max_slots"):
                attempt()
        last = small.make("CartPole-v1")
        with pytest.raises(AtCapacity, match="this token's max_pools"):
            small.make("CartPole-v1")
        with pytest.raises(AtCapacity, match="this token's max_snapshot_bytes"):
            [envs.snapshot(keep="server") for _ in range(100)]
        theirs = ada.make_vec("CartPole-v1", 50)
        theirs.reset(seed=0)
        theirs.snapshot(keep="server")
        last.close()
        small.make("CartPole-v1")


@pytest.mark.slow
def test_a_tenant_sees_its_own_totals_and_only_the_rough_load_of_the_others():
    tenants = json.dumps({name: {"token": TOKENS[name]} for name in ("ada", "bob")})
    with (
        ServerProcess(workers=1, tenants=tenants, max_slots=1000) as busy,
        ServerProcess(workers=1, tenants=tenants, max_slots=1000) as idle,
        gymwire.connect(busy.address, token=TOKENS["ada"]) as ada,
        gymwire.connect([busy.address, idle.address], token=TOKENS["bob"]) as bob,
        RawStream(busy.address, TOKENS["bob"]) as stream,
    ):

        def seen():
            info = stream.ask(get_server_info={})
            return info.used_slots, info.own_slots, info.free_slots, info.steps

        pool = create(stream, "CartPole-v1", 2)
        stream.ask(step=step(pool, [0, 0]))
        assert seen() == (2, 2, 998, 2)
        theirs = [ada.make_vec("CartPole-v1", 77)]
        before = seen()
        theirs.append(ada.make_vec("CartPole-v1", 5))
        theirs[1].reset(seed=0)
        theirs[1].step([0] * 5)
        assert seen() == before == (2 + 64, 2, 960, 2)
        with pytest.raises(AtCapacity, match=r"the server's max_slots \(1000, of which you use 2\)"):
            create(stream, "CartPole-v1", 950)

        command = [
            sys.executable,
            "-m",
            "gymwire_server",
            "top",
            "--once",
            "--json",
            "--address",
            busy.address,
        ]
        shown = subprocess.check_output(command, env=os.environ | {"GYMWIRE_TOKEN": TOKENS["bob"]})
        assert [(row["used_slots"], row["steps"]) for row in json.loads(shown)] == [(2, 2)]

        stream.ask(close_pool={"pool_id": pool})
        own = [bob.make("CartPole-v1") for _ in range(6)]
        assert (len(own), seen()) == (6, (64, 0, 960, 2))
