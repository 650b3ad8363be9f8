import pytest

from gymwire import InvalidRequest
from gymwire.v1.environments_pb2 import Description
from gymwire.wire.descriptions import check_same_spaces


def described(characters):
    word = {"text": {"max_length": 3, "characters": characters}}
    return Description(observation_space={"tuple": {"spaces": [word]}})


def test_the_order_of_characters_may_differ_between_shards():
    check_same_spaces([described(list("abc")), described(list("cab"))])
    with pytest.raises(InvalidRequest, match="differ in observation_space"):
        check_same_spaces([described(list("abc")), described(list("abd"))])
