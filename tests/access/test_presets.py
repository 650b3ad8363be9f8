import pytest

import gymwire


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


def test_a_preset_may_have_the_name_of_its_class_and_is_listed_with_its_kind():
    quiz, game = "tests.waiting.envs:Blocking", "tests.waiting.envs:AwaitedGame"
    presets = {quiz: {"id": quiz}, "game": {"id": game}, "pole": {"id": "CartPole"}}
    with gymwire.serve(workers=1, presets=presets) as server, gymwire.connect(server.address) as client:
        assert client.make(quiz).reset(options={"task": "sum"})[1] == {"task": "sum"}
        assert client.make_parallel("game").reset()[0] == {"a": 0, "b": 0}
        listed = client.list_environments()
        assert listed[quiz] == listed["pole"] == listed["CartPole-v1"]
        assert listed["game"] == listed["waiting/Game-v0"]
        with pytest.raises(gymwire.InvalidRequest, match="cannot make the server import"):
            client.make_parallel(game)
