"""Damages protobuf messages field by field, which reaches further than damaging their bytes."""

import math

from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.message import Message

NUMBERS = [0, 1, 2, 3, 4, 7, -1, -2, 100, 255, 65_536, 2**31 - 1, 2**32 - 1, 2**63 - 1, -(2**63), 2**64 - 1]
FLOATS = [0.0, -0.0, 0.5, 1.0, -1.0, 1e300, math.inf, -math.inf, math.nan]
TEXTS = ["", " ", "x", "\0", "é\n", "_hidden", "a.b", "sample", "contains", "observation_space", "x" * 5000]


def mutate(message, rng):
    for _ in range(rng.choice([1, 1, 1, 2, 3])):
        target = rng.choice(list(_parts(message)))
        present = [field for field, _ in target.ListFields()]
        if fields := present if present and rng.random() < 0.6 else list(target.DESCRIPTOR.fields):
            _change(target, rng.choice(fields), rng)


def mutate_bytes(data, rng):
    start = rng.randrange(len(data) + 1)
    end = start + rng.choice([0, 1, 1, 4, len(data)])
    return data[:start] + rng.randbytes(rng.choice([0, 1, 1, 4, 30])) + data[end:]


def _parts(message):
    yield message
    for field, content in message.ListFields():
        if isinstance(content, Message):
            yield from _parts(content)
        elif field.message_type is not None:
            for item in [content[key] for key in sorted(content)] if _is_map(field) else content[:8]:
                if isinstance(item, Message):
                    yield from _parts(item)


def _is_map(field):
    return field.message_type is not None and field.message_type.GetOptions().map_entry


def _change(message, field, rng, depth=0):
    content = getattr(message, field.name)
    if rng.random() < 0.15:
        message.ClearField(field.name)
    elif _is_map(field):
        key = rng.choice([*sorted(content), *TEXTS, "seed", "render_mode", "max_episode_steps"])
        if field.message_type.fields_by_name["value"].message_type is not None:
            _fill(content[key], rng, depth)
    elif isinstance(content, Message):
        _fill(content, rng, depth)
    elif not hasattr(content, "append"):
        setattr(message, field.name, _scalar(field, content, rng))
    elif content and rng.random() < 0.3:
        del content[rng.randrange(len(content))]
    elif field.message_type is not None:
        content.append(content[0]) if content and rng.random() < 0.5 else _fill(content.add(), rng, depth)
    elif content and rng.random() < 0.5:
        index = rng.randrange(len(content))
        content[index] = _scalar(field, content[index], rng)
    else:
        content.append(_scalar(field, b"", rng))


def _fill(message, rng, depth):
    message.SetInParent()
    if message.DESCRIPTOR.fields and depth < 4:
        for _ in range(rng.randint(0, 2)):
            _change(message, rng.choice(list(message.DESCRIPTOR.fields)), rng, depth + 1)


def _scalar(field, old, rng):
    if field.type == Field.TYPE_BYTES:
        return mutate_bytes(old, rng)
    if field.type == Field.TYPE_STRING:
        return rng.choice(TEXTS)
    if field.type == Field.TYPE_BOOL:
        return not old
    if field.type == Field.TYPE_ENUM:
        return rng.randint(-1, len(field.enum_type.values))
    if field.cpp_type in (Field.CPPTYPE_DOUBLE, Field.CPPTYPE_FLOAT):
        return rng.choice(FLOATS)
    ranges = {Field.CPPTYPE_UINT32: (0, 2**32), Field.CPPTYPE_UINT64: (0, 2**64)}
    ranges |= {Field.CPPTYPE_INT32: (-(2**31), 2**31), Field.CPPTYPE_INT64: (-(2**63), 2**63)}
    low, high = ranges[field.cpp_type]
    return rng.choice([number for number in NUMBERS if low <= number < high])
