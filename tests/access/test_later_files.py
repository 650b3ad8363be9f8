"""A task that has passed the file check can be replayed, though its file has appeared since."""

import pytest

import gymwire
from gymwire import Denied, Snapshot
from gymwire.wire.values import encode
from tests.support.raw_stream import RawStream, create
from tests.support.servers import ServerProcess

SCRIBE = "access/Scribe-v0"


def test_restores_forks_and_recovery_go_on(tmp_path):
    answer = tmp_path / "later" / "answer.txt"
    task = {"prompt": str(answer)}
    with (
        ServerProcess(workers=2, imports="tests.access.envs") as server,
        gymwire.connect(server.address) as client,
    ):
        env = client.make(SCRIBE)
        env.reset(seed=0, options=task)
        env.step(0)
        env.reset(options=task)
        answer.parent.mkdir()
        answer.touch()
        for worker in server.workers():
            worker.kill()
        assert env.step(0) == (1, 1.0, False, False, {})
        env.restore(Snapshot.from_bytes(env.snapshot().to_bytes()))
        assert env.fork().step(0) == env.step(0)
        with pytest.raises(Denied, match="allow_files"):
            env.reset(options=task)


def test_a_laxer_server_with_the_same_key_cannot_vouch():
    with (
        ServerProcess(workers=1, imports="tests.access.envs", allow_files="prompt") as lax,
        ServerProcess(workers=1, imports="tests.access.envs") as strict,
    ):
        source = gymwire.make(SCRIBE, address=lax.address)
        source.reset(seed=0, options={"prompt": __file__})
        saved = Snapshot.from_bytes(source.snapshot().to_bytes())
        with pytest.raises(Denied, match="allow_files"):
            gymwire.make(SCRIBE, address=strict.address).restore(saved)


@pytest.mark.parametrize("env_id", ["CartPole-v1", "waiting/Threaded-v0"])
def test_a_failover_goes_on(tmp_path, env_id):
    answer, settings = tmp_path / "later" / "answer.txt", {"workers": 1, "imports": "tests.waiting.envs"}
    with ServerProcess(**settings) as first, gymwire.connect(first.address) as client:
        env, twin = client.make(env_id), client.make(env_id)
        action = env.action_space.sample()
        for each in (env, twin):
            each.reset(seed=0)
            each.step(action)
            each.reset(seed=1, options={"prompt": str(answer)})
        expected = twin.step(action)
        answer.parent.mkdir()
        answer.touch()
        first.kill()
        with ServerProcess(port=first.port, **settings):
            assert str(env.step(action)) == str(expected)


def test_a_voucher_holds_only_for_its_own_options(server):
    with RawStream(server.address) as stream:
        pool = create(stream, "CartPole-v1")
        voucher = stream.ask(reset={"pool_id": pool, "options": encode({"prompt": "hello"})}).voucher
        with pytest.raises(Denied, match="allow_files"):
            stream.ask(reset={"pool_id": pool, "options": encode({"prompt": __file__}), "voucher": voucher})
