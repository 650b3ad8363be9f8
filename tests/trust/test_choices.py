"""What authors, users and operators can decide about snapshots."""

import random
import subprocess
import sys
import threading

import gymnasium
import numpy as np
import pytest

import gymwire
import gymwire_server
from gymwire import Denied, EnvLost, InvalidRequest, PoolOptions, SnapshotError
from gymwire_server.snapshot_methods import adapters
from tests.cli.support import run_process
from tests.support.warning_filters import all_warnings
from tests.trust.parts import environment
from tests.trust.support import future, kill_workers, started

pytestmark = pytest.mark.slow


def method_of(envs):
    snapshot, expected = envs.snapshot(), future(envs)
    envs.restore(snapshot)
    assert future(envs) == expected
    return snapshot.describe()["method"]


def test_a_class_or_a_pool_can_ask_for_a_method_and_the_pool_wins(client, tmp_path):
    cautious = environment(["Attribute"], tmp_path, gymwire_snapshot="replay")
    assert method_of(started(client.make_vec(cautious, 2))) == "replay"
    assert (
        method_of(started(client.make_vec(cautious, 2, pool=PoolOptions(snapshot_method="copy")))) == "copy"
    )
    for env_id in ("CartPole-v1", "gymwire/GoRight-v0"):
        assert (
            method_of(started(client.make_vec(env_id, 2, pool=PoolOptions(snapshot_method="replay"))))
            == "replay"
        )


def test_none_refuses_snapshots_and_recovery(server, client, tmp_path):
    pools = [
        started(client.make_vec(environment(["Log"], tmp_path, gymwire_snapshot="none"), 1)),
        started(client.make_vec("gymwire/GoRight-v0", 2, pool=PoolOptions(snapshot_method="none"))),
    ]
    for envs in pools:
        with pytest.raises(SnapshotError, match="'none'"):
            envs.fork()
    kill_workers(server)
    for envs in pools:
        with pytest.raises(EnvLost):
            future(envs)
    assert (tmp_path / "log").read_text() == "step\n" * 5


def test_the_servers_setting_holds_against_a_client():
    with gymwire.serve(workers=1, snapshot_method={"CartPole-*": "replay"}) as server:
        client = gymwire.connect(server.address)
        assert method_of(started(client.make_vec("CartPole-v1", 1))) == "replay"
        assert method_of(started(client.make_vec("Acrobot-v1", 1))) == "copy"
        with pytest.raises(Denied, match="snapshot_method"):
            client.make("CartPole-v1", pool=PoolOptions(snapshot_method="copy"))


@pytest.mark.parametrize(
    "options",
    [
        {"snapshot_method": "pickle"},
        {"global_seed": -1},
        {"global_seed": 2**32},
        {"global_seed": 1.5},
        {"max_replay_seconds": 0},
        {"max_journal_bytes": "1GB"},
    ],
    ids=str,
)
def test_a_bad_option_is_named(options):
    with pytest.raises(InvalidRequest, match=next(iter(options))):
        PoolOptions(**options)


def test_a_bad_declaration_is_named(client, tmp_path):
    for name, value in (("gymwire_snapshot", "replayed"), ("gymwire_shared", "dataset")):
        with pytest.raises(InvalidRequest, match=f"Mixed.{name} must be"):
            client.make(environment([], tmp_path, **{name: value}))
    with pytest.raises(InvalidRequest, match="'adapter' does not apply"):
        client.make("CartPole-v1", pool=PoolOptions(snapshot_method="adapter"))
    with pytest.raises(InvalidRequest, match="global_seed plus"):
        client.make_vec("CartPole-v1", 2, pool=PoolOptions(global_seed=2**32 - 1))


def with_dataset(folder, shared):
    class Reader(environment(["Attribute"], folder, gymwire_shared=shared)):
        def __init__(self):
            super().__init__()
            self.dataset = np.random.default_rng(0).random(1_500_000)
            self.names = [str(number) for number in range(20_000)]
            self.cursor = {"names": self.names, "window": self.dataset[10:20]}

        def aliases_hold(self):
            return self.cursor["names"] is self.names and self.cursor["window"].base is self.dataset

    return Reader


def test_shared_attributes_are_never_copied(client, tmp_path):
    with all_warnings("error"):
        envs = started(client.make_vec(with_dataset(tmp_path, ("dataset", "names")), 1))
        assert len(envs.snapshot().to_bytes()) < 5000
        assert method_of(envs) == "copy"
        assert envs.fork().call("aliases_hold") == (True,)
    with pytest.raises(InvalidRequest, match="gymwire_shared"):
        envs.set_attr("names", [[]])


def test_a_large_state_gets_one_warning_that_names_its_largest_attribute(client, tmp_path):
    with all_warnings("always") as seen:
        envs = started(client.make_vec(with_dataset(tmp_path, ()), 2, pool=PoolOptions(shards=2)))
        envs.snapshot(), envs.snapshot()
    assert ["over 10 MB" in str(each.message) and "`dataset`" in str(each.message) for each in seen] == [True]


def test_the_embedded_server_takes_the_scripts_adapters(client, monkeypatch):
    monkeypatch.setattr(adapters, "_registered", {})

    class Engine(gymnasium.Env):
        observation_space, action_space = gymnasium.spaces.Discrete(99), gymnasium.spaces.Discrete(2)

        def __init__(self):
            self.engine = {"lock": threading.Lock(), "turns": 0}

        def reset(self, *, seed=None, options=None):
            return 0, {}

        def step(self, action):
            self.engine["turns"] += 1
            return self.engine["turns"], 0.0, False, False, {}

    class EngineAdapter:
        attributes = ("engine",)

        def capture(self, env):
            return env.engine["turns"]

        def stage(self, env, saved):
            return lambda: env.engine.update(turns=saved)

    gymwire_server.register_adapter(Engine, EngineAdapter())
    assert method_of(started(client.make_vec(Engine, 2))) == "adapter"


PACKAGE = """
import threading, gymnasium

class Engine(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self):
        self.lock = threading.Lock()

    def reset(self, *, seed=None, options=None):
        return 0, {}

class LockAdapter:
    attributes = ("lock",)
    capture = lambda self, env: None
    stage = lambda self, env, saved: lambda: None

gymnasium.register("Engine-v0", Engine)
"""


@pytest.mark.parametrize(
    ("target", "shown"),
    [("LockAdapter", "LockAdapter saves Engine basis declared"), ("Typo", "is no adapter")],
)
def test_a_package_registers_an_adapter_by_entry_point(tmp_path, monkeypatch, target, shown):
    (tmp_path / "engines.py").write_text(PACKAGE)
    (record := tmp_path / "engines-1.0.dist-info").mkdir()
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: engines\nVersion: 1.0\n")
    (record / "entry_points.txt").write_text(f"[gymwire.adapters]\nengines.Engine = engines:{target}\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    result = run_process("describe", "Engine-v0", "--import", "engines")
    assert shown in " ".join((result.out + result.err).split())


class Chancy(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(-9, 9, (3,), float), gymnasium.spaces.Discrete(2)

    def __init__(self):
        self.bias = random.random() + np.random.normal()

    def reset(self, *, seed=None, options=None):
        return self.step(0)[0], {}

    def step(self, action):
        return np.array([self.bias, random.gauss(0, 1), np.random.normal()]), 0.0, False, False, {}


@pytest.mark.parametrize("method", ["copy", "replay"])
def test_global_seed_makes_each_slot_equal_a_seeded_process(server, client, method):
    options = PoolOptions(global_seed=40, shards=2, snapshot_method=method)
    envs = started(client.make_vec(Chancy, 3, pool=options), 0)
    remote = future(envs, 3)
    kill_workers(server)
    remote += future(envs.fork(), 3)
    for slot in range(3):
        random.seed(40 + slot)
        np.random.seed(40 + slot)
        local = Chancy()
        local.reset()
        assert [rows[slot] for rows in remote] == [local.step(0)[0].tolist() for _ in range(6)]


@pytest.mark.parametrize("env_id", ["gymwire/GoRight-v0", "LunarLander-v3", "CartPole-v1"])
def test_verify_passes_what_is_exact(client, env_id):
    envs = started(client.make_vec(env_id, 3))
    snapshot, expected = envs.snapshot([2, 0], keep="server", verify=True), future(envs)
    envs.restore(snapshot, env_ids=[2, 0])
    assert [rows[::2] for rows in future(envs)] == [rows[::2] for rows in expected]


def test_verify_refuses_today_what_a_restore_would_refuse_later(client, tmp_path):
    class Local(environment(["Locked"], tmp_path, gymwire_snapshot="replay")):
        def step(self, action):
            observation, *rest = super().step(action)
            return observation + hash("a text") % 1000, *rest

    envs = started(client.make_vec(Local, 1))
    assert method_of(envs) == "replay"
    with pytest.raises(SnapshotError, match=r"failed its verification.*digest differs"):
        envs.snapshot(verify=True)
    wrongly_declared = started(
        client.make_vec(environment(["ClassVariable"], tmp_path, gymwire_snapshot="copy"), 1)
    )
    with pytest.raises(SnapshotError, match="two restores of it gave different results at step 1"):
        wrongly_declared.snapshot(verify=True)
    with pytest.raises(SnapshotError, match="recovery is off"):
        started(client.make_vec("CartPole-v1", 1, pool=PoolOptions(recovery=False))).snapshot(verify=True)


@pytest.mark.parametrize(
    ("env_id", "method", "basis"),
    [
        ("CartPole-v1", "copy", "tested"),
        ("saved/Walk-v0", "copy", "tested"),
        ("saved/Locked-v0", "replay", "tested"),
        ("saved/Cloning-v0", "clone_state", "declared"),
    ],
)
def test_describe_says_what_is_known_and_how(env_id, method, basis):
    found = run_process("describe", env_id, "--import", "tests.snapshots.envs", "--json").json()
    assert (found["snapshot_method"], found["snapshot_basis"]) == (method, basis)
    assert ("in a trial" in found["snapshot_reason"]) == (env_id == "saved/Walk-v0")
    assert "all of its state" not in found["snapshot_reason"]


SCRIPT = """
import functools, random
from random import choice, random as uniform
from numpy.random import rand
import gymnasium, gymwire, numpy as np, pygame

@functools.lru_cache(maxsize=8)
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

class Mine(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 1e9, (4,), float), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return self.step(0)[0], {}

    def step(self, action):
        return np.array([choice(range(10**6)), uniform(), rand(), fibonacci(9)]), 0.0, False, False, {}

    def render(self):
        return pygame.surfarray.array3d(pygame.Surface((1, 1)))

envs = gymwire.make_vec(Mine, 2, pool=gymwire.PoolOptions(global_seed=7))
observations, _ = envs.reset()
for slot in range(2):
    random.seed(7 + slot), np.random.seed(7 + slot)
    assert observations[slot].tolist() == Mine().reset()[0].tolist()
assert envs.snapshot().describe()["method"] == "copy"
assert (envs.fork().step([0, 0])[0] == envs.step([0, 0])[0]).all()
"""


def test_a_script_may_import_from_random_and_cache_its_functions():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


def test_a_misspelt_shared_name_gets_a_warning(client, tmp_path):
    kind = environment([], tmp_path, gymwire_shared=("prats",), gymwire_snapshot="copy")
    with pytest.warns(UserWarning, match="gymwire_shared lists `prats`"):
        started(client.make_vec(kind, 1)).snapshot()
