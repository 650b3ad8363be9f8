"""Where the server identifies or replays an environment, a dict never stands for a dataclass."""

from types import SimpleNamespace

import pytest

from gymwire import InvalidRequest
from gymwire.v1.snapshots_pb2 import Operation
from gymwire_server.cli.comparison import differences
from gymwire_server.worker.history import encode_operation
from gymwire_server.worker.origins import fingerprint
from gymwire_server.worker_protocol import ResolvedSpec
from tests.wire.text_envs import Entry


def test_a_registered_dataclass_keeps_its_released_fingerprint():
    spec = ResolvedSpec("Diary-v0", 1, {}, [], False, False, b"")
    registration = SimpleNamespace(kwargs={"first": Entry("a", 0.5)})
    assert fingerprint(spec, registration, {}).hex() == "652c9746d777d32570eab7c159766efe"


def test_an_action_that_would_be_replayed_as_a_dict_is_not_recorded():
    with pytest.raises(InvalidRequest, match="Entry cannot be sent"):
        encode_operation(Operation.VERB_STEP, (Entry("a", 0.5),))


def test_gymwire_check_compares_a_dataclass_with_its_data():
    data = {"text": "a", "score": 0.5, "mood": "calm"}
    assert not list(differences([data], [Entry("a", 0.5)], "it"))
    assert [found.field for found in differences(data, Entry("b", 0.5), "it")] == ["it['text']"]
