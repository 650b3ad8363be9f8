"""Recorders in a preset write apart for each pool and slot, and write nothing twice."""

import json
from contextlib import ExitStack

import numpy as np
import pytest

import gymwire
from tests.faults.support import kill
from tests.monitoring.envs import CRASH, DIRECTOR, QUIET, SPEAK, TALKER
from tests.monitoring.support import Watcher, start_server
from tests.support.servers import eventually


class Recording(ExitStack):
    """A server whose one preset, "recorded", has this wrapper."""

    def __init__(self, env_id, wrapper, **arguments):
        super().__init__()
        preset = {"id": env_id, "arguments": arguments, "wrappers": [wrapper]}
        self.server = self.enter_context(start_server(workers=1, presets=json.dumps({"recorded": preset})))
        self.client = self.enter_context(gymwire.connect(self.server.address))
        self.watcher = self.enter_context(Watcher(self.server.address))

    def labels(self):
        return [pool.label for pool in self.watcher.pools()]

    def kill_workers(self):
        kill(self.server.workers())


def run(envs, steps, action=0):
    for _ in range(steps):
        envs.step(np.full(envs.num_envs, action))


def frames_by_name(folder):
    import imageio_ffmpeg

    return {path.name: imageio_ffmpeg.count_frames_and_secs(path)[0] for path in folder.iterdir()}


@pytest.mark.slow
@pytest.mark.parametrize("method", [None, "replay"], ids=["copy", "replay"])
def test_each_slot_has_its_own_videos_through_forks_restores_and_a_recovery(tmp_path, method):
    wrapper = ["RecordVideo", {"video_folder": str(tmp_path), "fps": 10}]
    with Recording("CartPole-v1", wrapper, render_mode="rgb_array", max_episode_steps=3) as recording:
        envs = recording.client.make_vec("recorded", 2, pool=gymwire.PoolOptions(snapshot_method=method))
        envs.reset(seed=0)
        run(envs, 1)
        early = envs.snapshot(verify=method is None)
        envs.rollout(early[0], [[0, 0]])
        fork = envs.fork()
        run(fork, 3, action=1)
        run(envs, 5)
        first = {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()}
        recording.kill_workers()
        run(envs, 3)
        # The first repeats the episode that has been recorded, and the second goes another way.
        for action in (0, 1):
            envs.restore(early)
            run(envs, 3, action)
        own, forked = recording.labels()
        expected = {
            f"rl-video-episode-{episode}-pool-{label}-slot-{slot}{take}.mp4": 4
            for episode, label, take in [(0, own, ""), (1, own, ""), (0, own, "-take-2"), (0, forked, "")]
            for slot in range(2)
        }
        assert frames_by_name(tmp_path) == expected
        assert {path: path.stat().st_mtime_ns for path in first} == first
        assert "Overwriting" not in recording.server.log()


@pytest.mark.slow
def test_a_game_saves_its_last_video_when_it_is_closed_and_a_description_saves_none(tmp_path):
    wrapper = ["pettingzoo.utils.wrappers:RecordVideo", {"video_folder": str(tmp_path)}]
    with Recording("classic/tictactoe-v3", wrapper, render_mode="rgb_array") as recording:
        recording.watcher.ask(describe_environment={"spec": {"id": "recorded"}, "reset": True})
        with recording.client.make_aec("recorded") as game:
            game.reset()
            game.step(0)
        eventually(lambda: [path.name for path in tmp_path.iterdir()] == ["rl-video-episode-0.mp4"])


@pytest.mark.slow
def test_a_video_keeps_its_usual_name_if_no_other_slot_needs_that(tmp_path):
    preset, own = tmp_path / "preset", tmp_path / "own"
    wrapper = ["RecordVideo", {"video_folder": str(preset)}]
    with Recording("CartPole-v1", wrapper, render_mode="rgb_array") as recording:
        envs = [recording.client.make("recorded") for _ in range(2)]
        for seed, env in enumerate(envs):
            env.reset(seed=seed)
            env.step(0)
            env.reset()
        names = {"rl-video-episode-0.mp4", f"rl-video-episode-0-pool-{recording.labels()[1]}-slot-0.mp4"}
        assert {path.name for path in preset.iterdir()} == names

        # By now the worker has changed the wrapper's class, which a forked process inherits.
        assert recording.client.make(DIRECTOR).call("film", str(own)) == 0
        assert frames_by_name(own) == {"rl-video-episode-0.mp4": 2}


@pytest.mark.trainers
@pytest.mark.filterwarnings("ignore:.*MinariDataset")
def test_each_slot_has_its_own_dataset_with_each_of_its_episodes_once(tmp_path, monkeypatch):
    import minari

    def actions_in(name, label, slot):
        dataset = minari.load_dataset(f"talk/{name}-pool-{label}-slot-{slot}-v0")
        return [episode.actions.tolist() for episode in dataset.iterate_episodes()]

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    with Recording(TALKER, "minari:DataCollector", harmless=True) as recording:
        envs = recording.client.make_vec("recorded", 2)
        envs.reset(seed=0)
        for _ in range(7):
            envs.step(np.array([QUIET, SPEAK]))
        middle = envs.snapshot()
        envs.rollout(middle[0], [[QUIET] * 2])
        fork = envs.fork()
        run(fork, 2, SPEAK)
        run(envs, 2)
        envs.restore(middle)
        run(envs, 2, SPEAK)
        own, forked = recording.labels()
        for pool in (envs, fork):
            pool.call("create_dataset", "talk/first-v0")
        assert actions_in("first", own, 0) == [[0, 0, 0, 0], [0, 0, 0, 0], [0, 0, 1, 1]]
        assert actions_in("first", own, 1) == [[1, 1, 1, 1], [1, 1, 0, 0], [1, 1, 1, 1]]
        assert actions_in("first", forked, 0) == [[0, 0, 1, 1]]

        envs.reset(seed=1)
        run(envs, 7)
        recording.kill_workers()
        run(envs, 2, SPEAK)
        envs.call("create_dataset", "talk/second-v0")
        assert actions_in("second", own, 1) == [[0, 0, 0, 0], [0, 0, 1, 1]]
        assert len(minari.list_local_datasets()) == 6
        envs.reset()
        run(envs, 4)
        assert list(tmp_path.glob(".gymwire-*"))
        envs.close()
        eventually(lambda: not list(tmp_path.glob(".gymwire-*")))


@pytest.mark.trainers
@pytest.mark.filterwarnings("ignore:.*MinariDataset")
def test_a_neighbours_crash_repeats_no_episode_and_a_single_environment_keeps_its_id(tmp_path, monkeypatch):
    import minari

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    with Recording(TALKER, "minari:DataCollector") as recording:
        pool = gymwire.PoolOptions(snapshot_method="replay")
        envs = recording.client.make_vec("recorded", 2, pool=pool)
        envs.reset(seed=0)
        run(envs, 3)
        with pytest.raises(gymwire.EnvError):
            envs.step(np.array([QUIET, CRASH]))
        envs.call("create_dataset", "crashed-v0")
        (label,) = recording.labels()
        assert minari.load_dataset(f"crashed-pool-{label}-slot-0-v0").total_episodes == 1

        with recording.client.make("recorded", pool=pool) as env:
            env.reset()
            env.step(SPEAK)
            env.call("create_dataset", "single-v0")
        assert minari.load_dataset("single-v0").total_steps == 1
