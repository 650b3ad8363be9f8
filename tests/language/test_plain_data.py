"""Dataclasses and Pydantic models travel as dicts, and stay what they are inside an environment."""

import dataclasses
import datetime
import decimal
import pathlib
import threading
import uuid
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
import pydantic
import pytest
from gymnasium import spaces

from gymwire import InvalidRequest, Json, Snapshot, SnapshotError, Untransferable, connect
from gymwire.v1.values_pb2 import Value
from gymwire.wire.values import ENCODER, EXACT_ENCODER, decode, encode
from gymwire_server.trial.playing import digest_of
from gymwire_server.worker.payload_values import PayloadEncoder
from tests.support.equality import assert_same
from tests.support.servers import ServerProcess
from tests.wire.text_envs import Entry, Mood, Page
from tests.wire.text_models import Call, Erase, Write

DIARY = "text/Diary-v0"
ENTRY, ENTRY_DATA = Entry("a", 0.5), {"text": "a", "score": 0.5, "mood": "calm"}


@dataclasses.dataclass(frozen=True, slots=True)
class Box:
    content: Any
    _private: str = "hidden"


class Parcel(pydantic.BaseModel):
    content: Any


@pytest.fixture(scope="module")
def server():
    with ServerProcess(workers=2, imports="tests.wire.text_envs") as process:
        yield process


def as_info(value, encoder=ENCODER):
    message = Value()
    encoder.info(message, value)
    return decode(message)


@pytest.mark.parametrize("wrap", [Box, lambda content: Parcel(content=content)], ids=["dataclass", "model"])
@pytest.mark.parametrize(
    ("content", "data"),
    [
        ([ENTRY, (Parcel(content=1),)], [ENTRY_DATA, ({"content": 1},)]),
        (np.ones(2, np.float16), np.ones(2, np.float16)),
        ([np.int8(1), b"\xff", float("inf"), 2**80], [np.int8(1), b"\xff", float("inf"), 2**80]),
        ({Mood.CALM: {"b", "c", "a"}}, {"calm": ["a", "b", "c"]}),
        (datetime.datetime(2030, 1, 2, 3, 4), "2030-01-02T03:04:00"),
        ([pathlib.PurePosixPath("a/b"), decimal.Decimal("1.50")], ["a/b", "1.50"]),
        (uuid.UUID(int=0), "00000000-0000-0000-0000-000000000000"),
        (spaces.Discrete(2), spaces.Discrete(2)),
    ],
    ids=range(8),
)
def test_a_record_arrives_as_its_public_fields(wrap, content, data):
    assert_same(decode(encode(wrap(content))), {"content": data})
    assert digest_of(wrap(content)) == digest_of({"content": data}) != digest_of(wrap(None))


def test_a_model_is_written_as_its_schema_describes_it():
    class Link(pydantic.BaseModel):
        source: pydantic.HttpUrl = pydantic.Field(alias="from")
        wait: datetime.timedelta
        key: pydantic.SecretStr

    link = Link.model_validate({"from": "https://example.invalid/", "wait": 90, "key": "hush"})
    assert decode(encode(link)) == link.model_dump(mode="json", by_alias=True)
    assert decode(encode(pydantic.RootModel[list[int]]([1]))) == [1]


def test_keys_and_bytes_fit_the_schema_too():
    class Blob(pydantic.BaseModel, ser_json_bytes="base64", val_json_bytes="base64"):
        data: bytes

    class Report(pydantic.BaseModel):
        scores: dict[int, tuple[float, bytes]]
        tags: set[bytes]
        blob: Blob

    report = Report(scores={1: (2.0, b"a")}, tags={b"c", b"b"}, blob=Blob(data=b"\xff"))
    space, arrived = Json(Report.model_json_schema()), decode(encode(report))
    assert arrived == {"scores": {"1": (2.0, "a")}, "tags": ["b", "c"], "blob": {"data": "_w=="}}
    assert report in space and arrived in space and Report.model_validate(arrived) == report


def test_a_sample_has_the_tag_of_its_union():
    class Look(pydantic.BaseModel):
        tool: Literal["look"] = "look"

    class Wait(pydantic.BaseModel):
        tool: Literal["wait"] = "wait"
        seconds: int

    class Use(pydantic.BaseModel):
        call: Look | Wait = pydantic.Field(discriminator="tool")

    space = Json(Use.model_json_schema(), seed=0)
    assert {Use.model_validate(space.sample()).call.tool for _ in range(50)} == {"look", "wait"}


def test_sending_a_model_does_not_use_up_its_iterator():
    class Feed(pydantic.BaseModel):
        items: Iterable[int]

    feed = Feed(items=iter([1, 2]))
    assert isinstance(as_info(feed)["items"], Untransferable) and list(feed.items) == [1, 2]


def test_in_an_info_only_what_cannot_travel_is_replaced():
    loop = Page(0, [])
    loop.entries += [loop, loop]
    info = {"box": Box({"lock": threading.Lock(), "n": 1}), "loop": loop, "class": Entry, Box(1): 2}
    assert as_info(info) == {
        "box": {"content": {"lock": Untransferable("lock"), "n": 1}},
        "loop": Untransferable("Page"),
        "class": Untransferable("type"),
        ascii(Box(1)): 2,
    }
    for value, reason in [(loop, "contains itself"), ({(Box(1),): 2}, "as a key"), (Box(object()), "object")]:
        with pytest.raises(InvalidRequest, match=reason):
            encode(value)


def test_the_encoders_of_state_never_write_a_dict_for_a_record():
    assert as_info({"entry": ENTRY}, EXACT_ENCODER) == {"entry": Untransferable("Entry")}
    for encoder in (EXACT_ENCODER, PayloadEncoder(None)):
        with pytest.raises(InvalidRequest, match="Entry cannot be sent"):
            encoder.value(Value(), [ENTRY])


def test_records_travel_by_every_way(client):
    env = client.make(DIARY)
    assert env.reset(seed=0, options={"tasks": [ENTRY]}) == (
        {"number": 0, "entries": []},
        {"options": {"tasks": [ENTRY_DATA]}},
    )
    page, *_, info = env.step(ENTRY)
    assert page["entries"] == [info["entry"]] == env.call("latest") and page == env.get_attr("page")
    assert info["entry"]["text"] == repr(ENTRY_DATA)
    assert env.reset(options=ENTRY)[1] == {"options": ENTRY_DATA}


def test_a_pool_batches_records_as_it_does_dicts(client):
    envs = client.make_vec(DIARY, 3)
    envs.reset(seed=0, options=ENTRY)
    pages, *_, infos = envs.step([ENTRY, Parcel(content=1), "c"])
    texts = [repr(ENTRY_DATA), "{'content': 1}", "'c'"]
    assert [page["entries"][0]["text"] for page in pages] == infos["entry"]["text"].tolist() == texts
    assert_same(envs.restore(envs.snapshot()), (pages, infos))
    readings, _ = client.make_vec("text/Gauge-v0", 2).reset(seed=5)
    assert readings["note"] == ("seed 5", "seed 6")
    assert_same(readings["position"], np.ones((2, 2), np.float32))


@pytest.mark.filterwarnings("error:.*holds a set")
@pytest.mark.parametrize(
    ("env_id", "arguments", "kinds"),
    [
        (DIARY, {}, ["Page", "Entry"]),
        (DIARY, {"replayed": True}, ["Page", "Entry"]),
        ("text/ModelledDiary-v0", {}, ["Sheet", "Call"]),
    ],
)
def test_a_restored_attribute_is_still_a_record(client, env_id, arguments, kinds):
    env, target = client.make(env_id, **arguments), client.make(env_id, **arguments)
    env.reset(seed=0)
    seen, *_, info = env.step(Call(command=Write(text="hi", day=datetime.date(2030, 1, 2))))
    assert target.restore(Snapshot.from_bytes(env.snapshot().to_bytes())) == (seen, info)
    assert target.call("kinds") == kinds
    erase = Call(command=Erase(**{"from": 0}))
    assert target.step(erase) == env.step(erase)


def test_clone_state_may_not_return_a_record(client):
    env = client.make("text/ClonedDiary-v0")
    env.reset(seed=0)
    with pytest.raises(SnapshotError, match=r"holds a tests\.Page"):
        env.snapshot()


def test_a_crash_is_replayed_with_records_and_no_pydantic():
    with (
        ServerProcess(workers=1, imports="tests.wire.text_envs") as server,
        connect(server.address) as client,
    ):
        envs, desk = client.make_vec(DIARY, 2), client.make("text/Desk-v0", schema=None)
        envs.reset(seed=0)
        envs.step([ENTRY, Parcel(content=1)])
        assert not desk.call("has_imported", "pydantic") and not desk.call("has_imported", "jsonschema")
        for worker in server.workers():
            worker.kill()
        pages, _, _, truncated, _ = envs.step(["b", "b"])
        assert not truncated.any() and [len(page["entries"]) for page in pages] == [2, 2]
        assert pages[0]["entries"][0]["text"] == repr(ENTRY_DATA)
