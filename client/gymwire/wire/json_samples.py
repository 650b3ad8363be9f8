"""Draws random values that are valid under a JSON Schema."""

from __future__ import annotations

from typing import Any

import numpy as np


def sample_json(schema: Any, random: np.random.Generator) -> Any:
    """Returns a random value for `schema`."""
    schema = schema if isinstance(schema, dict) else {}
    if "const" in schema:
        return schema["const"]
    if "enum" in schema:
        return schema["enum"][random.integers(len(schema["enum"]))]
    match schema.get("type", "string"):
        case "object":
            return {name: sample_json(part, random) for name, part in schema.get("properties", {}).items()}
        case "array":
            return [sample_json(schema.get("items"), random) for _ in range(schema.get("minItems", 1))]
        case "integer" | "number":
            return schema.get("minimum", schema.get("maximum", 0))
        case "boolean":
            return bool(random.integers(2))
        case "null":
            return None
    return "".join(random.choice(list("abcdefghijklmnopqrstuvwxyz"), 8))
