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
