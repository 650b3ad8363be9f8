import subprocess
import sys

import gymnasium
import psutil
import pytest
from jupyter_client.manager import start_new_kernel

import gymwire
from tests.support.servers import eventually, is_running

pytestmark = pytest.mark.slow

PROGRAM = """
import gymnasium, gymwire, psutil

class Counter(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(99), gymnasium.spaces.Discrete(9)
    def reset(self, *, seed=None, options=None):
        self.count = START
        return self.count, {}
    def step(self, action):
        self.count += action
        return self.count, 0.0, False, False, {}

gymwire.make("CartPole-v1").reset()
START = 10
gymnasium.register("Counter-v0", "__main__:Counter")
env = gymwire.make("Counter-v0", wrappers=[lambda env: gymnasium.wrappers.TransformReward(env, lambda r: r + 1)])
_ = env.reset()
snapshot = env.snapshot()
print("RESULT", env.step(2)[:2], env.restore(snapshot)[0], end=" ")
START = 20
print(gymwire.make("Counter-v0").reset()[0], gymwire.make_vec(Counter, 2).reset()[0].tolist(), flush=True)
print("CHILDREN", *[child.pid for child in psutil.Process().children(recursive=True)], flush=True)
"""


@pytest.mark.parametrize("way", ["script", "repl", "killed"])
def test_a_program_gets_a_server_that_knows_its_classes_and_ends_with_it(tmp_path, way):
    program = PROGRAM + "psutil.Process().kill()\n" * (way == "killed")
    (tmp_path / "program.py").write_text(program)
    command = [sys.executable, "-i" if way == "repl" else "program.py"]
    done = subprocess.run(
        command, input=program, cwd=tmp_path, capture_output=True, text=True, timeout=100, check=False
    )
    assert "RESULT (12, 1.0) 10 20 [20, 20]" in done.stdout, done.stderr
    assert "Traceback" not in done.stderr
    children = [int(pid) for pid in done.stdout.partition("CHILDREN")[2].split()]
    assert len(children) >= 2
    eventually(lambda: not any(is_running(each) for each in psutil.process_iter() if each.pid in children))


def test_a_notebook_kernel(tmp_path):
    manager, kernel = start_new_kernel(cwd=tmp_path)
    printed = []
    try:
        reply = kernel.execute_interactive(
            PROGRAM, timeout=100, output_hook=lambda m: printed.append(m["content"].get("text", ""))
        )
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel(now=True)
    assert reply["content"]["status"] == "ok", reply["content"]
    assert "RESULT (12, 1.0) 10 20 [20, 20]" in "".join(printed)


def test_serve_imports_modules_and_stops_when_closed(tmp_path, monkeypatch):
    (tmp_path / "my_envs.py").write_text(
        "import gymnasium\ngymnasium.register('Mine-v0', 'gymnasium.envs.toy_text:FrozenLakeEnv')"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with gymwire.serve(imports=["my_envs"], workers=1, port=0) as server:
        monkeypatch.setenv("GYMWIRE_ADDRESS", server.address)
        processes = [psutil.Process(server.pid), *psutil.Process(server.pid).children()]
        assert server.address.startswith("127.0.0.1:")
        assert "Mine-v0" not in gymnasium.registry
        assert gymwire.connect().list_environments("mine-") == {"Mine-v0": ["single_agent"]}
        with gymwire.make_vec("Mine-v0", 3) as pool:
            assert pool.reset()[0].tolist() == [0, 0, 0]
    eventually(lambda: not any(map(is_running, processes)))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"wokers": 2}, "did you mean 'workers'"), ({"imports": ["no_such_module"]}, "no_such_module")],
)
def test_serve_says_why_it_cannot_start(settings, cause):
    with pytest.raises(gymwire.InvalidRequest, match=cause):
        gymwire.serve(**settings)


def test_two_factories_of_one_name_are_two_environments():
    def make(gravity):
        return gymwire.make(lambda: gymnasium.make("Pendulum-v1", g=gravity).unwrapped)

    with make(1.0) as light, make(1.0) as same, make(9.0) as heavy:
        light.reset(seed=0)
        with light.spec.make() as another:
            assert another.g == 1.0
        same.restore(light.snapshot())
        with pytest.raises(gymwire.SnapshotError):
            heavy.restore(light.snapshot())


def test_a_fork_is_of_the_class_that_its_original_was_made_from():
    def paying(reward):
        class Payer(gymnasium.Env):
            observation_space = action_space = gymnasium.spaces.Discrete(2)

            def reset(self, *, seed=None, options=None):
                return 0, {}

            def step(self, action):
                return 0, reward, False, False, {}

        return Payer

    def registered(reward):
        gymnasium.registry.pop("Payer-v0", None)
        gymnasium.register("Payer-v0", paying(reward))
        return "Payer-v0"

    with gymwire.Client() as client:
        for define in (registered, paying):
            first, second = client.make(define(1.0)), client.make(define(2.0))
            first.reset()
            assert first.fork().step(0)[1] == 1.0
        with pytest.raises(gymwire.SnapshotError, match="another environment"):
            second.restore(first.snapshot())
