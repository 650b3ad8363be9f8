import pytest

import gymwire
from tests.support.servers import ServerProcess


@pytest.mark.parametrize(
    ("preset", "cause"),
    [
        ({"id": "CartPol-v1"}, "Did you mean CartPole-v1"),
        ({"id": "CartPole-v1", "wrappers": ["Nope"]}, "Nope"),
    ],
)
def test_a_misspelt_preset_stops_the_server_from_starting(preset, cause):
    with pytest.raises(gymwire.InvalidRequest, match=f"preset 'pole'.*{cause}"):
        gymwire.serve(workers=1, presets={"pole": preset})


def test_a_preset_may_have_the_name_of_its_class_and_is_listed_with_its_kind(tmp_path):
    quiz, game = "tests.waiting.envs:Blocking", "tests.waiting.envs:AwaitedGame"
    presets = {quiz: quiz, "game": game, "pole": "CartPole"}
    config = tmp_path / "gymwire.toml"
    config.write_text("".join(f'[presets."{name}"]\nid = "{env_id}"\n' for name, env_id in presets.items()))
    with ServerProcess("--config", config, workers=1) as server, gymwire.connect(server.address) as client:
        assert client.make(quiz).reset(options={"task": "sum"})[1] == {"task": "sum"}
        assert client.make_parallel("game").reset()[0] == {"a": 0, "b": 0}
        listed = client.list_environments()
        assert listed[quiz] == listed["pole"] == listed["CartPole-v1"]
        assert listed["game"] == listed["waiting/Game-v0"]
        with pytest.raises(gymwire.InvalidRequest, match="cannot make the server import"):
            client.make_parallel(game)
