"""`gymwire.Json` by itself, with no server."""

import copy
import json
import pickle
import re
import socket
import subprocess
import sys

import gymnasium
import jsonschema
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import SyncVectorEnv

from gymwire import AtCapacity, InvalidRequest, Json
from gymwire.v1 import values_pb2
from gymwire.wire.actions import check_action
from gymwire.wire.values import decode, encode
from gymwire_server.settings import Settings
from gymwire_server.worker_protocol import request_decoder
from tests.wire.text_envs import BAD_SUM, SEARCH, TOOLS, Desk, Entry
from tests.wire.text_models import Call, Erase, Sheet, Write

TREE = {
    "type": "object",
    "properties": {"left": {"$ref": "#/$defs/child"}, "right": {"$ref": "#/$defs/child"}},
    "required": ["left", "right"],
    "$defs": {"child": {"anyOf": [{"$ref": "#"}, {"type": "integer"}]}},
}
DRAFT_4, DRAFT_7 = (f"http://json-schema.org/draft-0{number}/schema#" for number in (4, 7))
VARIED_SCHEMAS = [
    *(True, {}, TOOLS, TREE, Call.model_json_schema(), Sheet.model_json_schema()),
    {"type": "string"},
    {"type": "string", "minLength": 300, "maxLength": 301},
    {"type": "string", "pattern": "^[A-Z]{3}$", "examples": ["EUR", "USD"]},
    {"type": ["string", "null"], "format": "date-time"},
    {"enum": ["a", 1, None, {"b": [2]}]},
    {"type": "integer", "exclusiveMinimum": 0, "exclusiveMaximum": 3},
    {"type": "integer", "minimum": 2**80, "multipleOf": 7},
    {"type": "integer", "maximum": -1000.5},
    {"type": "number", "exclusiveMinimum": 0, "maximum": 1e-9},
    {"type": "number", "minimum": -1e308, "maximum": 1e308},
    {"type": "number", "multipleOf": 0.25, "minimum": 1},
    {"type": "array", "items": {"enum": list("abcdef")}, "minItems": 6, "uniqueItems": True},
    {"type": "array", "prefixItems": [{"type": "boolean"}, {"type": "string"}], "items": False},
    {"type": "array", "items": {"type": "integer"}, "contains": {"minimum": 12345}},
    {"type": "object", "additionalProperties": {"type": "number"}, "minProperties": 1},
    {"properties": {"code": {"type": "string", "pattern": "^[0-9]{9}$"}, "n": {"type": "integer"}}},
    {
        "allOf": [
            {"properties": {"n": {"minimum": 5}}},
            {"properties": {"n": {"maximum": 6}}, "required": ["n"]},
        ]
    },
    {"oneOf": [{"type": "integer"}, {"type": "number"}]},
    {"type": "integer", "not": {"multipleOf": 2}},
    {"$defs": {"a": {"$anchor": "word", "type": "string"}}, "$ref": "#word"},
    {"$schema": DRAFT_7, "items": [{"$ref": "#/definitions/n"}], "definitions": {"n": {"type": "integer"}}},
    {"$schema": DRAFT_4, "type": "integer", "minimum": 0, "exclusiveMinimum": True, "maximum": 2},
]


@pytest.mark.parametrize("schema", VARIED_SCHEMAS, ids=lambda schema: str(schema)[:60])
def test_samples_are_valid_varied_and_repeatable(schema):
    space, twin = Json(schema, seed=3), Json(schema)
    twin.seed(3)
    samples = [space.sample() for _ in range(25)]
    assert samples == [twin.sample() for _ in range(25)]
    assert len(set(map(json.dumps, samples))) > 1
    validator = jsonschema.validators.validator_for(schema)(schema)
    assert all(validator.is_valid(sample) and sample in space for sample in samples)


@pytest.mark.parametrize(
    "schema",
    [
        False,
        {"type": "string", "pattern": "^[0-9]{9}$"},
        {"type": "integer", "minimum": 2, "maximum": 1},
        {"type": "array", "minItems": 10**9},
        {"type": "number", "minimum": 10**400},
        {"type": "object", "properties": {"next": {"$ref": "#"}}, "required": ["next"]},
    ],
)
def test_a_schema_that_cannot_be_sampled_says_so(schema):
    with pytest.raises(ValueError, match="found no value for this schema"):
        Json(schema).sample()


def test_neither_a_sample_nor_the_schema_leads_back_into_the_space():
    schema = {"const": [1]}
    space = Json(schema)
    for reached in (schema["const"], space.schema["const"], space.sample()):
        reached.append(2)
    assert space.sample() == [1] and [1] in space


def test_what_counts_as_json():
    for value in (None, "", 2**80, [1.5, (True,)], np.int8(1), np.str_("a"), {"a": Entry("b", 1)}):
        assert value in Json()
    loop = []
    loop.append(loop)
    for value in (b"a", float("nan"), [np.inf], {1: 2}, {"a": {1}}, np.zeros(1), Entry, object(), loop):
        assert value not in Json()
    assert "a" in Json({"type": "string", "title": "Reply"}) and 1 not in Json({"type": "string"})
    assert True not in Json({"type": "integer"}) and np.int64(1) in Json({"type": "integer"})
    assert Call(command=Erase(**{"from": 1})) in Json(Call.model_json_schema())


@pytest.mark.parametrize(
    ("schema", "value", "message"),
    [
        (TOOLS, BAD_SUM, "breaks the schema at $.arguments.terms[1]: 'two' is not of type 'integer'"),
        (TOOLS, {"name": "fly", "arguments": {}}, "at $.name: 'fly' is not one of ['search', 'add']"),
        (TOOLS, {"name": "add", "arguments": {}}, "at $.arguments: 'terms' is a required property"),
        (TOOLS, "add", "at $: 'add' is not of type 'object'"),
        (
            Call.model_json_schema(),
            {"command": {"tool": "erase", "from": -1}},
            "at $.command.from: -1 is less",
        ),
        (Write.model_json_schema(), {"text": "", "day": 3}, "at $.day: 3 is not of type 'string', and 3 is"),
        (Write.model_json_schema(), {"text": "long" * 9999}, "... is too long"),
        ({"anyOf": [False, {"minimum": 1}]}, 0, "at $: 0 is less than the minimum of 1"),
        (None, {"a b": [b""]}, "is not JSON at $['a b'][0]: JSON has no bytes"),
    ],
    ids=range(9),
)
def test_a_fault_is_given_with_its_path(schema, value, message):
    with pytest.raises(InvalidRequest, match=re.escape(message)) as refusal:
        Json(schema).check(value)
    assert len(str(refusal.value)) < 200


@pytest.mark.parametrize(
    ("space", "wrap"),
    [
        (spaces.Sequence(Json(TOOLS)), lambda call: (SEARCH, call)),
        (spaces.Sequence(spaces.Dict(call=Json(TOOLS)), stack=True), lambda call: {"call": (SEARCH, call)}),
        (spaces.OneOf([spaces.Discrete(2), Json(TOOLS)]), lambda call: (1, call)),
    ],
)
def test_a_schema_holds_inside_a_sequence_or_a_choice(space, wrap):
    check_action(space, wrap(SEARCH), "it")
    check_action(space, space.sample(), "it")
    with pytest.raises(InvalidRequest, match=r"it\[1\].* at \$.arguments.terms\[1\]"):
        check_action(space, wrap(BAD_SUM), "it")
    for malformed in (None, {"call": 3}, (7, SEARCH)):
        with pytest.raises(InvalidRequest):
            check_action(space, malformed, "it")


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"properties": {"n": {"type": "int"}}}, "not valid JSON Schema at $.properties.n.type: 'int'"),
        ({"pattern": "("}, "not valid JSON Schema at $.pattern"),
        ({"$schema": []}, "not valid JSON Schema at $['$schema']"),
        ({"enum": {1, 2}}, "not JSON at $.enum"),
        ({"items": {"$ref": "#/$defs/missing"}}, "'#/$defs/missing' points to nothing"),
        (
            {"$ref": "#/tools/a", "tools": {"a": {"type": 3}}},
            "the target of the $ref '#/tools/a' is not valid",
        ),
        ({"anyOf": [{"type": "null"}, {"$ref": "#"}]}, "leads back to itself"),
    ],
)
def test_an_invalid_schema_is_refused_at_once(schema, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        Json(schema)


def test_a_model_is_no_schema():
    with pytest.raises(TypeError, match="model_json_schema"):
        Json(Call)


def test_a_reference_is_never_fetched(tmp_path):
    (tmp_path / "any.json").write_text("{}")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        for base in (f"http://127.0.0.1:{listener.getsockname()[1]}/", f"{tmp_path.as_uri()}/"):
            for schema in ({"items": {"$ref": f"{base}any.json"}}, {"$id": base, "$ref": "any.json"}):
                with pytest.raises(ValueError, match="Nothing is fetched"):
                    Json(schema)
                received = decode(values_pb2.Value(space={"json": {"schema": json.dumps(schema)}}))
                with pytest.raises(InvalidRequest, match="Nothing is fetched"):
                    received.check([1])
            assert 1 in Json({"$schema": f"{base}any.json"})
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_equality_and_repr():
    assert Json() == Json() != Json({"type": "string"}) != spaces.Text(3)
    assert Json({"minimum": 1, "maximum": 2}) == Json({"maximum": 2, "minimum": 1})
    assert Json({"const": 1}) != Json({"const": True})
    assert (repr(Json()), repr(Json({"type": "string"}))) == ("Json()", "Json({'type': 'string'})")


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda space: pickle.loads(pickle.dumps(space))])
def test_a_copy_samples_the_same(duplicate):
    space = Json(TOOLS, seed=0)
    space.sample()
    twin = duplicate(space)
    assert twin == space and [twin.sample() for _ in range(5)] == [space.sample() for _ in range(5)]


def test_samples_survive_jsonable():
    space = Json()
    text = json.dumps(space.to_jsonable([SEARCH, (np.int64(1),), Entry("a", 0.5)]))
    assert space.from_jsonable(json.loads(text)) == [SEARCH, [1], {"text": "a", "score": 0.5, "mood": "calm"}]


@pytest.mark.parametrize(
    "schema", [None, False, {}, TOOLS, {"maximum": 2**63 + 1, "enum": [1, 1.0, "\udc00é"]}]
)
def test_a_schema_travels_with_its_order_and_integers(schema):
    assert repr(decode(encode(Json(schema))).schema) == repr(schema)


@pytest.mark.parametrize("text", ["{", "[]", '{"maximum": NaN}', "[" * 5000, " " * 10**6 + "{}"], ids=len)
def test_a_malformed_or_huge_schema_in_a_request_is_refused(text):
    decoder = request_decoder(Settings(max_tensor_bytes=1 << 20, max_decompressed_bytes=4 << 20))
    with pytest.raises((InvalidRequest, AtCapacity)):
        decoder.value(values_pb2.Value(space={"json": {"schema": text}}))


@pytest.mark.parametrize("env_id", ["text/Desk-v0", "text/Chat-v0"])
def test_gymnasium_accepts_the_space(env_id):
    check_env(gymnasium.make(env_id).unwrapped)


def test_gymnasium_batches_slots_whose_schemas_differ():
    def desk(schema):
        env = Desk()
        env.observation_space = Json(schema)
        return env

    envs = SyncVectorEnv([lambda: desk(None), lambda: desk({"type": "object"})], observation_mode="different")
    assert envs.observation_space == spaces.Tuple([Json(), Json({"type": "object"})])
    assert envs.reset(seed=0)[0] in envs.observation_space


def test_free_text_and_any_json_need_no_validator():
    program = """
import sys, gymwire
for space in gymwire.Json(), gymwire.Json({"type": "string", "description": "A reply"}):
    assert space.sample() in space and b"" not in space
    space.contains({"a": [1]})
assert not {"jsonschema", "referencing", "pydantic"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
