import base64
import io
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays, scalar_dtypes
from PIL import Image

from gymwire_server.console.displays import display


def pixels_of(shown):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(shown["url"].partition(",")[2]))))


def test_an_image_keeps_its_pixels():
    image = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)
    assert (pixels_of(display(image)) == image).all()


@pytest.mark.parametrize(
    ("shape", "drawn"),
    [
        ((8, 9), (8, 9)),
        ((4, 8, 9), (8, 39)),
        ((6, 7, 2), (6, 15)),
        ((2, 8, 9, 3), (8, 19, 3)),
        ((8, 9, 1), (8, 9)),
    ],
)
def test_stacks_and_planes_are_laid_side_by_side(shape, drawn):
    assert pixels_of(display(np.ones(shape, np.float32))).shape == drawn


def test_small_codes_are_stretched_to_be_seen():
    shown = display(np.array([[0, 1], [2, 4]], np.uint8))
    assert pixels_of(shown).tolist() == [[0, 64], [128, 255]]
    assert "dark is 0 and bright is 4" in shown["caption"]


def test_a_vector_is_a_plot_and_the_rest_is_text():
    shown = display({"speed": np.array([1.5, np.nan]), "pair": (np.int64(3), "a\x1b[31mb\x07")})
    speed, pair = shown["parts"]
    assert (speed["name"], speed["kind"], speed["values"]) == ("speed", "plot", [1.5, None])
    assert [part["text"] for part in pair["parts"]] == ["3", "ab\\x07"]


@pytest.mark.filterwarnings("error")
@given(arrays(scalar_dtypes(), array_shapes(min_dims=0, max_dims=5, min_side=0, max_side=4)))
def test_any_array_can_be_shown(array):
    assert json.loads(json.dumps(display(array), allow_nan=False))["kind"] in ("picture", "plot", "text")
