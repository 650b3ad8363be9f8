"""The infos of many slots as columns, which merge into exactly what `SyncVectorEnv` gives."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from gymwire.v1 import environments_pb2 as pb
from gymwire.wire.plain_data import data_if_record
from gymwire.wire.tensors import DTYPE_CODES, Array, decode_tensor, encode_tensor
from gymwire.wire.values import MAX_DEPTH, Encoder, decode

_PLAIN = {int: np.int64, float: np.float64, bool: np.bool_}
# Gymnasium keeps these whole, in an object array, whatever they are.
FINAL_OBS = "final_obs"


def encode_infos(columns: Any, infos: Sequence[dict[Any, Any]], encoder: Encoder) -> None:
    """Writes one info for each row into a repeated `InfoColumn` field."""
    if any(infos):
        _encode_rows(columns, enumerate(infos), len(infos), encoder, ())


def _encode_rows(
    columns: Any, infos: Iterable[tuple[int, Any]], count: int, encoder: Encoder, path: tuple[Any, ...]
) -> None:
    by_key: dict[Any, tuple[list[int], list[Any]]] = {}
    for row, info in infos:
        for key, value in info.items():
            if (found := by_key.get(key)) is None:
                by_key[key] = ([row], [value])
            else:
                found[0].append(row)
                found[1].append(value)
    for key, (rows, values) in by_key.items():
        column = columns.add()
        encoder.info_key(column.key, key)
        if len(rows) < count:
            column.rows.extend(rows)
        if (stacked := stack_alike(values)) is not None:
            column.plain_scalars = type(values[0]) in _PLAIN
            encode_tensor(column.tensor, stacked, encoder.compressor)
        elif key != FINAL_OBS and len(path) < MAX_DEPTH and (nested := _as_dicts(values)):
            column.nested.SetInParent()
            _encode_rows(column.nested.columns, zip(rows, nested, strict=True), count, encoder, (*path, key))
        else:
            name = ".".join(map(str, (*path, key)))
            for value in values:
                encoder.info(column.items.items.add(), value, name, len(path))


def _as_dicts(values: list[Any]) -> list[dict[Any, Any]] | None:
    """None unless all are dicts or records. A restored info holds dicts for records, so both must merge alike."""
    dicts = []
    for value in values:
        data = value if isinstance(value, dict) else data_if_record(value)
        if not isinstance(data, dict):
            return None
        dicts.append(data)
    return dicts


def stack_alike(values: Sequence[Any]) -> Array | None:
    """Stacks values that are alike. Others travel one by one, for only the client knows their cast."""
    first = values[0]
    kind = type(first)
    if len(set(map(type, values))) > 1:
        return None
    if kind is np.ndarray:
        alike = all(value.dtype == first.dtype and value.shape == first.shape for value in values)
        return np.array(values) if alike and first.ndim and first.dtype in DTYPE_CODES else None
    if kind in _PLAIN or (isinstance(first, np.number) and first.dtype in DTYPE_CODES):
        try:
            return np.array(values, _PLAIN.get(kind, kind))
        except OverflowError:
            return None
    return None


def encode_vector_infos(columns: Any, infos: dict[Any, Any], encoder: Encoder) -> None:
    """Writes infos that are in Gymnasium's vector form, with a `_key` mask beside each key."""
    for key, values in infos.items():
        mask = infos.get(f"_{key}")
        if mask is None or (not (everywhere := mask.all()) and not mask.any()):
            continue
        column = columns.add()
        encoder.info_key(column.key, key)
        if not everywhere:
            column.rows.extend(np.flatnonzero(mask).tolist())
        if isinstance(values, dict):
            column.nested.SetInParent()
            encode_vector_infos(column.nested.columns, values, encoder)
        elif values.dtype == object:
            encoder.values(column.items.items, values[mask])
        else:
            column.plain_scalars = values.ndim == 1 and values.dtype in _PLAIN.values()
            encode_tensor(column.tensor, values if everywhere else values[mask], encoder.compressor)


def merge_infos(
    infos: dict[Any, Any], columns: Iterable[pb.InfoColumn], rows: range, total: int, widen: bool = False
) -> None:
    """Adds the columns of one batch, which has these `rows` out of `total`, to vector infos.

    Args:
        widen: Give an array another dtype where Gymnasium would cast a value to that of the first.
    """
    for column in columns:
        key = decode(column.key)
        where: Any = np.array(column.rows[:]) + rows.start if column.rows else slice(rows.start, rows.stop)
        kind = column.WhichOneof("values")
        if kind == "nested":
            if isinstance(nested := infos.setdefault(key, {}), dict):
                merge_infos(nested, column.nested.columns, rows, total, widen)
            else:
                _assign_nested(infos, key, column, np.arange(total)[where], rows, total)
        elif kind == "tensor":
            _assign_stacked(
                infos, key, decode_tensor(column.tensor), column.plain_scalars, where, total, widen
            )
        else:
            for row, item in zip(np.arange(total)[where], column.items.items, strict=True):
                _assign(infos, key, decode(item), row, total, widen)
        if (mask := infos.get(f"_{key}")) is None:
            mask = infos[f"_{key}"] = np.zeros(total, np.bool_)
        mask[where] = True


def _assign_stacked(
    infos: dict[Any, Any], key: Any, stacked: Array, plain: bool, where: Any, total: int, widen: bool
) -> None:
    target = infos.get(key)
    if target is None and key != FINAL_OBS:
        target = infos[key] = np.zeros((total, *stacked.shape[1:]), stacked.dtype)
    if (
        isinstance(target, np.ndarray)
        and target.dtype == stacked.dtype
        and target.shape[1:] == stacked.shape[1:]
    ):
        target[where] = stacked
    else:
        for row, value in zip(np.arange(total)[where], stacked.tolist() if plain else stacked, strict=True):
            _assign(infos, key, value, row, total, widen)


def _assign_nested(
    infos: dict[Any, Any], key: Any, column: pb.InfoColumn, where: Array, rows: range, total: int
) -> None:
    nested: dict[Any, Any] = {}
    merge_infos(nested, column.nested.columns, rows, total)
    for row in where:
        _assign(infos, key, info_of_row(nested, row), row, total)


def _assign(infos: dict[Any, Any], key: Any, value: Any, row: int, total: int, widen: bool = False) -> None:
    """Gymnasium's rule: the first value of a key decides its array, and later ones are cast."""
    if key not in infos:
        if key != FINAL_OBS and (type(value) in _PLAIN or isinstance(value, np.number)):
            infos[key] = np.zeros(total, type(value))
        elif key != FINAL_OBS and isinstance(value, np.ndarray):
            infos[key] = np.zeros((total, *value.shape), value.dtype)
        else:
            infos[key] = np.full(total, None, object)
    elif widen and isinstance(infos[key], np.ndarray):
        infos[key] = _with_room_for(value, infos[key])
    target = infos[key]
    try:
        if not isinstance(target, dict):
            target[row] = value
            return
    except (ValueError, TypeError, OverflowError):
        pass
    # Here Gymnasium would raise. The step has happened, so keep every value, in an object array.
    infos[key] = np.full(total, None, object)
    for earlier in range(row):
        infos[key][earlier] = info_of_row(target, earlier) if isinstance(target, dict) else target[earlier]
    infos[key][row] = value


def _with_room_for(value: Any, array: Array) -> Array:
    is_numeric = type(value) in _PLAIN or isinstance(value, np.number | np.bool_ | np.ndarray)
    dtype = np.asarray(value).dtype if is_numeric else np.dtype(object)
    if dtype.kind in "biufc" and array.dtype.kind in "biufc":
        return array.astype(np.promote_types(array.dtype, dtype), copy=False)
    return array.astype(object, copy=False) if array.ndim == 1 else array


def info_of_row(infos: dict[Any, Any], row: int) -> dict[Any, Any]:
    """One row's info out of vector infos, with plain Python scalars."""
    info = {}
    for key, values in infos.items():
        if (mask := infos.get(f"_{key}")) is not None and mask[row]:
            value = info_of_row(values, row) if isinstance(values, dict) else values[row]
            info[key] = value.item() if isinstance(value, np.generic) else value
    return info
