"""Each kind of state is saved exactly, or refused with its reason."""

import os
import socket
import socketserver
import subprocess
import sys
import threading

import gymnasium
import numpy as np
import pytest

import gymwire
from gymwire import EnvLost, PoolOptions, SnapshotError
from tests.support.warning_filters import all_warnings
from tests.trust import parts
from tests.trust.parts import environment
from tests.trust.support import future, kill_workers, started

pytestmark = pytest.mark.filterwarnings("ignore:.*can no longer be saved")
# Each costs a trial process, so the quick suite takes only a few.
QUICK = {"Canvas", "Finalized", "ClassVariable", "FixedFile"}


def cases(kinds):
    return [pytest.param(kind, marks=[] if kind in QUICK else pytest.mark.slow) for kind in kinds]


def assert_exact(envs, steps=30):
    """Gives the method."""
    snapshot = envs.snapshot()
    with envs.fork() as fork:
        expected = future(fork, steps)
    envs.rollout(snapshot[0], [[1] * 5])
    assert future(envs, steps) == expected
    envs.restore(snapshot)
    assert future(envs, steps) == expected
    return snapshot.describe()["method"]


@pytest.mark.parametrize("kind", cases(parts.COPIED + parts.REPLAYED))
def test_state_that_each_instance_has_to_itself_is_saved(server, client, tmp_path, kind):
    envs = started(client.make_vec(environment([kind], tmp_path), 2))
    assert assert_exact(envs) == ("copy" if kind in parts.COPIED else "replay")
    snapshot, expected = envs.snapshot(verify=True), future(envs)
    envs.restore(snapshot)
    kill_workers(server)
    assert future(envs) == expected


@pytest.mark.parametrize("kind", cases(parts.SHARED_VARIABLES + parts.SHARED_OUTSIDE))
def test_state_that_instances_share_is_refused_and_left_alone(client, tmp_path, kind):
    (tmp_path / "local").mkdir()
    local = started(gymnasium.vector.SyncVectorEnv([environment([kind], tmp_path / "local")]))
    envs = started(client.make_vec(environment([kind], tmp_path), 1))
    reason = "file" if kind in parts.SHARED_OUTSIDE else "variable"
    for attempt in (envs.snapshot, envs.fork):
        with pytest.raises(SnapshotError, match=reason):
            attempt()
    assert future(envs, 30) == future(local, 30)


@pytest.mark.parametrize("kind", cases(["FixedFile", "FixedFileSize", "FixedDatabase"]))
def test_recovery_does_not_write_a_fixed_file_twice(server, client, tmp_path, kind):
    with pytest.warns(UserWarning, match="can no longer be saved or recovered"):
        envs = started(client.make_vec(environment([kind], tmp_path), 1))
    before = {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in tmp_path.iterdir()}
    kill_workers(server)
    with pytest.raises(EnvLost, match="file"):
        future(envs)
    assert {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in tmp_path.iterdir()} == before


@pytest.mark.slow
def test_a_trial_adds_nothing_to_a_log(client, tmp_path):
    envs = started(client.make_vec(environment(["Log"], tmp_path), 1), steps=5)
    assert envs.snapshot(verify=True).describe()["method"] == "copy"
    assert [path.read_text() for path in tmp_path.iterdir()] == ["step\n" * 5]


@pytest.mark.slow
def test_a_trial_removes_the_files_that_it_made(client, tmp_path):
    envs = started(client.make_vec(environment(["Database", "UniqueFile"], tmp_path), 1))
    own = set(tmp_path.iterdir())
    envs.snapshot(verify=True)
    assert set(tmp_path.iterdir()) == own


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["GlobalDraw", "LazySpace", "Canvas", "Number", "Pointer", "TemporaryFile"])
def test_state_that_is_first_used_after_any_trial_has_ended_is_saved(client, tmp_path, kind):
    envs = started(client.make_vec(environment([kind], tmp_path, period=700, length=10**6), 3), 690)
    assert_exact(envs, steps=20)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["ClassVariable", "NewClassVariable", "ModuleVariable", "ModuleGenerator"])
def test_a_variable_that_first_changes_late_stops_restores_and_snapshots(client, tmp_path, kind):
    envs = started(client.make_vec(environment([kind], tmp_path, period=700, length=10**6), 1), 690)
    early = envs.snapshot()
    future(envs, 20)
    for attempt in (envs.snapshot, lambda: envs.restore(early)):
        with pytest.raises(SnapshotError, match=r"variable `.*` has changed"):
            attempt()


def test_a_rare_draw_is_saved_in_a_large_pool(client, tmp_path):
    envs = started(client.make_vec(environment(["GlobalDraw"], tmp_path, period=7), 64), 3)
    assert_exact(envs, steps=10)
    assert len({row[0] for row in future(envs, 1)[0]}) == 64


@pytest.mark.slow
def test_with_a_process_for_each_slot_shared_variables_can_be_forked(client, tmp_path):
    alone = PoolOptions(process_per_slot=True)
    kind = environment(["ClassVariable"], tmp_path)
    envs = started(client.make_vec(kind, 2, pool=alone))
    snapshot = envs.snapshot()
    with envs.fork() as fork:
        expected = future(fork)
    with pytest.raises(SnapshotError, match="new pool"):
        envs.restore(snapshot)
    assert future(envs) == expected
    with pytest.raises(SnapshotError, match="two replays"):
        client.make_vec(kind, 2, pool=alone, max_episode_steps=999).restore(snapshot)


def test_a_service_hears_each_step_once(server, client, tmp_path, monkeypatch):
    heard = []
    # Many packages run a program as they are imported. That does not make the service the environment's own.
    (tmp_path / "runs_a_program.py").write_text("import os\nos.system('true')\nGREETING = b'x'")
    monkeypatch.syspath_prepend(tmp_path)
    import runs_a_program

    class Counter(socketserver.BaseRequestHandler):
        def handle(self):
            heard.append(self.request.recv(1))
            self.request.sendall(bytes([len(heard)]))

    class Caller(gymnasium.Env):
        observation_space, action_space = gymnasium.spaces.Discrete(256), gymnasium.spaces.Discrete(2)

        def __init__(self, port):
            self.port = port

        def reset(self, *, seed=None, options=None):
            return 0, {}

        def step(self, action):
            with socket.create_connection(("127.0.0.1", self.port)) as connection:
                connection.sendall(runs_a_program.GREETING)
                return connection.recv(1)[0], 0.0, False, False, {}

    with socketserver.TCPServer(("127.0.0.1", 0), Counter) as service:
        threading.Thread(target=service.serve_forever, daemon=True).start()
        env = client.make(Caller, port=service.server_address[1])
        env.reset()
        with pytest.raises(SnapshotError, match=r"talks to 127\.0\.0\.1"):
            env.snapshot()
        assert [env.step(0)[0] for _ in range(3)] == [1, 2, 3]
        kill_workers(server)
        with pytest.raises(EnvLost, match="talks to"):
            env.step(0)
        service.shutdown()
    assert len(heard) == 3


@pytest.mark.slow
def test_the_method_follows_the_render_mode_and_not_an_earlier_pool(client):
    class Viewer(gymnasium.Env):
        metadata = {"render_modes": ["rgb_array"], "render_fps": 1}  # noqa: RUF012
        observation_space = action_space = gymnasium.spaces.Discrete(2)

        def __init__(self, render_mode=None):
            self.render_mode, self.context = render_mode, render_mode and threading.Lock()

        def reset(self, *, seed=None, options=None):
            return 0, {}

        def step(self, action):
            return 1, 0.0, False, False, {}

    pools = [started(client.make_vec(Viewer, 1, render_mode=mode)) for mode in (None, "rgb_array", None)]
    assert [assert_exact(envs, steps=2) for envs in pools] == ["copy", "replay", "copy"]


@pytest.mark.slow
def test_a_users_own_drawing_goes_on_after_a_restore_in_any_target(client):
    class Trail(gymnasium.Env):
        metadata = {"render_modes": ["rgb_array"], "render_fps": 1}  # noqa: RUF012
        observation_space = action_space = gymnasium.spaces.Discrete(2)

        def __init__(self, render_mode=None):
            self.render_mode, self.screen, self.x = render_mode, None, 0

        def reset(self, *, seed=None, options=None):
            return 0, {}

        def step(self, action):
            self.x += 1
            return 0, 0.0, False, False, {}

        def render(self):
            import pygame

            if self.screen is None:
                pygame.font.init()
                self.screen, self.font = pygame.Surface((200, 20)), pygame.font.Font(None, 12)
            self.screen.blit(self.font.render("x", True, "white"), (self.x * 8, 0))
            return pygame.surfarray.array3d(self.screen)

    def frames(env):
        return [env.step(0) and env.render().tolist() for _ in range(3)]

    source, new = (client.make(Trail, render_mode="rgb_array") for _ in range(2))
    source.reset()
    blank, first = source.snapshot(), frames(source)
    drawn, second = source.snapshot(), frames(source)
    for target, snapshot, expected in [(new, drawn, second), (source, drawn, second), (source, blank, first)]:
        target.restore(snapshot)
        assert frames(target) == expected


class Thing:
    pass


@pytest.mark.parametrize(
    ("items", "warning"),
    [
        (lambda: {Thing(), Thing()}, "a set of objects in `items`"),
        pytest.param(lambda: {"key", "door"}, "a set in `items`", marks=pytest.mark.slow),
        pytest.param(lambda: {1, 2, 3}, None, marks=pytest.mark.slow),
    ],
)
def test_a_set_whose_order_cannot_be_kept_gets_one_warning(client, tmp_path, items, warning):
    class Holder(environment([], tmp_path)):
        def __init__(self):
            super().__init__()
            self.items = items()

    envs = started(client.make_vec(Holder, 2))
    with all_warnings("always") as seen:
        envs.snapshot(), envs.snapshot()
    assert [warning in str(each.message) for each in seen] == ([True] if warning else [])


@pytest.mark.slow
def test_entropy_in_a_step_is_refused_and_in_a_reset_is_kept(client, tmp_path):
    class NoisyStep(environment(["Attribute"], tmp_path)):
        def step(self, action):
            observation, *rest = super().step(action)
            return observation + os.urandom(1)[0], *rest

    class NoisyReset(environment(["Attribute"], tmp_path)):
        def reset(self, *, seed=None, options=None):
            result = super().reset(seed=seed)
            self.np_random = np.random.default_rng(seed)
            return result

    with pytest.raises(SnapshotError, match="not deterministic"):
        started(client.make_vec(NoisyStep, 1)).snapshot()
    assert assert_exact(started(client.make_vec(NoisyReset, 2)), steps=50) == "copy"


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["ClassVariable", "FixedFile"])
@pytest.mark.parametrize("way", ["fork", "rollout"])
def test_sharing_that_shows_only_after_a_fork_gives_both_sides_an_error(client, tmp_path, kind, way):
    envs = started(client.make_vec(environment([kind], tmp_path, period=700, length=10**6), 1), 690)
    snapshot = envs.snapshot()
    with pytest.raises((gymwire.EnvError, SnapshotError), match="shares state with its source"):
        future(envs.fork(), 20) if way == "fork" else envs.rollout(snapshot, [[0] * 20])
    with pytest.raises(gymwire.EnvError, match="a fork or a rollout has changed this environment"):
        future(envs, 1)


@pytest.mark.slow
def test_a_large_table_is_checked_every_time_and_a_path_that_is_first_used_late_is_no_change(
    client, tmp_path
):
    (data := tmp_path / "data").write_text("x")

    class Late(environment(["Attribute"], tmp_path, length=10**6)):
        table, source = np.zeros(4_000_000, np.uint8), data

        def step(self, action):
            if self.time == 600:
                self.source.read_text()
            self.table[0] += self.time >= 700
            return super().step(action)

    envs = started(client.make_vec(Late, 1), 700)
    snapshot = envs.snapshot()
    future(envs, 1)
    with pytest.raises(SnapshotError, match=r"Late\.table` has changed"):
        envs.restore(snapshot)


@pytest.mark.slow
def test_a_trial_never_removes_a_file_that_it_did_not_make(tmp_path):
    script = f"""
import os, pathlib
from gymwire_server.trial.sandbox import Sandbox
stale, probe = pathlib.Path({str(tmp_path / "stale")!r}), pathlib.Path({str(tmp_path / "probe")!r})
sandbox = Sandbox()
sandbox.building = True
stale.unlink(missing_ok=True)
probe.write_text("can I write here?")
probe.unlink()
os.system(f"touch {{stale}} {{probe}}")
sandbox.close()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["probe", "stale"]
