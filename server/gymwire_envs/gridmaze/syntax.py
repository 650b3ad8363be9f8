"""Turns the text and JSON forms of a maze into plain data that remembers its line numbers."""

import bisect
import json
import json.scanner
import re
from typing import Any

MAX_CHARACTERS = 16_000_000

_LINE_BREAK = re.compile(r"\r\n?|\n")
# Invisible characters that editors leave in files: byte-order marks, zero-width spaces, DOS's end-of-file.
_INVISIBLE = re.compile("[\ufeff\u200b\u2060\x1a]")


class _Line(str):
    line: int


class _Entry(dict[str, Any]):
    line: int


def line_of(value: Any) -> int | None:
    """The line on which a row or a definition was written, if it came from text."""
    return value.line if isinstance(value, _Line | _Entry) else None


def decode(content: bytes) -> str:
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError:
        return content.decode("cp1252", errors="replace")


def read(text: str) -> Any:
    """Parse either form into plain data, or raise ValueError. Text that starts with a bracket is JSON."""
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"a maze's text must be at most {MAX_CHARACTERS} characters")
    # Comment lines and Markdown fences are blanked, not dropped, to keep the numbering.
    lines = [
        "" if line.lstrip().startswith(("//", "```")) else line
        for line in _LINE_BREAK.split(_INVISIBLE.sub("", text))
    ]
    joined = "\n".join(lines)
    return _read_json(joined) if joined.lstrip().startswith(("{", "[")) else _read_text(lines)


def _read_text(lines: list[str]) -> dict[str, Any]:
    grid: list[str] = []
    legend: dict[str, str] = {}
    for number, line in enumerate(lines, 1):
        content = line.partition("//")[0].strip()
        symbol, equals, definition = content.partition("=")
        symbol = symbol.strip()
        if equals and symbol in legend:
            raise ValueError(
                f"line {number}: {symbol!r} was already defined on line {line_of(legend[symbol])}"
            )
        if equals:
            legend[symbol] = _located(_Line(definition), number)
        elif content:
            grid.append(_located(_Line(content), number))
    return {"grid": grid, "legend": legend}


def _read_json(text: str) -> Any:
    breaks = [match.start() for match in re.finditer("\n", text)]
    decoder: Any = json.JSONDecoder(object_pairs_hook=list)
    parse_string, parse_object = decoder.parse_string, decoder.parse_object

    def located_string(source: str, offset: int, strict: bool) -> tuple[str, int]:
        value, end = parse_string(source, offset, False)  # a typed row may hold tabs
        return _located(_Line(value), bisect.bisect_left(breaks, offset) + 1), end

    def located_object(start: tuple[str, int], *args: Any) -> tuple[dict[str, Any], int]:
        pairs, end = parse_object(start, *args)
        entry = _located(_Entry(), bisect.bisect_left(breaks, start[1]) + 1)
        for key, value in pairs:
            if key in entry:
                raise ValueError(f"line {line_of(value) or entry.line}: the key {key!r} appears twice")
            entry[key] = value
        return entry, end

    # The standard parser reports no positions for valid input, but its Python scanner lets us add them.
    decoder.parse_string, decoder.parse_object = located_string, located_object
    decoder.scan_once = json.scanner.py_make_scanner(decoder)  # type: ignore[attr-defined]
    try:
        return decoder.decode(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"line {error.lineno}, column {error.colno}: not valid JSON: {error.msg}") from None
    except RecursionError:
        raise ValueError("the JSON is nested too deeply to be a maze") from None


def _located(value: Any, line: int) -> Any:
    value.line = line
    return value
