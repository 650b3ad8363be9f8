"""A compiled predicate says what the general validator does."""

import random
from collections import Counter

import jsonschema
import pytest

from gymwire import Json
from gymwire.wire.json_schemas import CompiledSchema
from tests.wire.text_envs import TOOLS
from tests.wire.text_models import Call, Sheet

NAMES = ["a", "b", "é"]
NUMBERS = [0, 1, 2, -1, 0.0, -0.0, 1.0, 1.5, 2**53 + 1, float(2**53), 10**400, 1e308]
SCALARS = [*NUMBERS, True, False, None, "", "a", "ab", "1", "b\n", "🙂"]
TYPES = ["string", "integer", "number", "boolean", "null", "array", "object"]


def draw_value(draw, depth=2):
    kind = draw.choice(["scalar", "scalar", "list", "dict"]) if depth else "scalar"
    if kind == "list":
        return [draw_value(draw, depth - 1) for _ in range(draw.randint(0, 3))]
    if kind == "dict":
        return {name: draw_value(draw, depth - 1) for name in draw.sample(NAMES, draw.randint(0, 3))}
    return draw.choice(SCALARS)


def draw_schema(draw, depth, references=()):
    if draw.random() < 0.1:
        return draw.random() < 0.7

    def in_place():
        return draw_schema(draw, depth - 1, references)

    def for_a_part():
        # Only here can a reference to the root not loop forever.
        return draw_schema(draw, depth - 1, [*references, "#"])

    lengths = [f"{end}{what}" for end in ("min", "max") for what in ("Length", "Items", "Properties")]
    bounds = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]
    makers = {
        "type": lambda: draw.choice([draw.choice(TYPES), draw.sample(TYPES, 3)]),
        "const": lambda: draw.choice(SCALARS),
        "enum": lambda: draw.sample(SCALARS, 6),
        "pattern": lambda: draw.choice(["b", "^a", "b$", "^.$"]),
        "required": lambda: draw.sample(NAMES, draw.randint(0, 2)),
        "format": lambda: "email",
        "default": lambda: draw_value(draw),
        **dict.fromkeys(lengths, lambda: draw.choice([0, 1, 2, 2.0])),
        **dict.fromkeys(bounds, lambda: draw.choice(NUMBERS)),
    }
    keywords = draw.sample(list(makers), draw.randint(0, 2))
    nesting = {
        "properties": lambda: {name: for_a_part() for name in draw.sample(NAMES, 2)},
        "additionalProperties": for_a_part,
        "items": for_a_part,
        "prefixItems": lambda: [for_a_part(), for_a_part()],
        "not": in_place,
        **dict.fromkeys(["allOf", "anyOf", "oneOf"], lambda: [in_place() for _ in range(draw.randint(1, 3))]),
    }
    if depth:
        keywords += draw.sample(list(nesting), draw.randint(0, 2))
    schema = {keyword: (makers | nesting)[keyword]() for keyword in keywords}
    if references and draw.random() < 0.2:
        schema["$ref"] = draw.choice(references)
    return schema


@pytest.mark.parametrize("seed", range(3))
def test_random_schemas_and_values(seed):
    draw, verdicts = random.Random(seed), Counter()
    for _ in range(150):
        schema = draw_schema(draw, 2, ["#/$defs/part"])
        if isinstance(schema, dict):
            schema["$defs"] = {"part": draw_schema(draw, 1)}
        predicate, validator = CompiledSchema(schema).predicate, jsonschema.Draft202012Validator(schema)
        for value in [*SCALARS, *(draw_value(draw) for _ in range(40))]:
            verdicts[verdict := validator.is_valid(value)] += 1
            assert predicate(value) is verdict, (schema, value)
    assert min(verdicts[True], verdicts[False]) > 2000


@pytest.mark.parametrize("schema", [TOOLS, Call.model_json_schema(), Sheet.model_json_schema()])
def test_the_schemas_of_tools_and_models_get_one(schema):
    predicate, space = CompiledSchema(schema).predicate, Json(schema, seed=0)
    assert all(predicate(space.sample()) for _ in range(20))
    assert not predicate("text")


DRAFT_4 = "http://json-schema.org/draft-04/schema#"
INNER_RESOURCE = {"$id": "urn:inner", "$ref": "#/$defs/part", "$defs": {"part": {"type": "integer"}}}


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        ({"not": {"multipleOf": 2}}, 1, 2),
        ({"items": {"uniqueItems": True}}, [[1, True]], [[1, 1.0]]),
        ({"const": [1]}, [1.0], [True]),
        ({"patternProperties": {"^a": True}, "additionalProperties": False}, {"ab": 1}, {"b": 1}),
        ({"$schema": DRAFT_4, "type": "integer"}, 1, 1.0),
        ({"items": {"$schema": DRAFT_4, "type": "integer"}}, [1], [1.0]),
        (
            {"prefixItems": [INNER_RESOURCE, {"$ref": "#/$defs/part"}], "$defs": {"part": {"type": "null"}}},
            [1, None],
            [None, 1],
        ),
    ],
)
def test_a_rare_schema_is_left_to_the_validator(schema, valid, invalid):
    assert CompiledSchema(schema).predicate is None
    assert valid in Json(schema) and invalid not in Json(schema)
