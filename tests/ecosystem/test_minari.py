"""Minari keeps a remote environment's spec as JSON, and makes the environment from it again."""

import numpy as np
import pytest

import gymwire

pytestmark = pytest.mark.trainers


def test_minari_records_a_remote_environment_and_recovers_it(server, tmp_path, monkeypatch):
    import minari

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    collector = minari.DataCollector(gymwire.make("CartPole-v1", address=server.address, max_episode_steps=6))
    collector.reset(seed=4)
    while not any(collector.step(1)[2:4]):
        pass
    collector.create_dataset("poles/right-v0", algorithm_name="always right", description="A test")
    collector.close()

    dataset = minari.load_dataset("poles/right-v0")
    (episode,) = dataset.iterate_episodes()
    with dataset.recover_environment() as env:
        again = [env.reset(seed=4)[0], *(env.step(action)[0] for action in episode.actions)]
        assert gymwire.transport_of(env)
    assert len(again) == 7
    assert np.array_equal(again, episode.observations)
