"""Keeps tracebacks and the debugger from showing a script's present text at the line numbers of its old code."""

from __future__ import annotations

import linecache
from collections import defaultdict
from collections.abc import Iterator, Sequence
from types import CodeType, FunctionType
from typing import Any

from gymwire_server.snapshot_methods.definitions import Catalogue


def hide_changed_sources(old_code: Sequence[Any]) -> list[str]:
    """Hides the lines of each file that no longer has the source of this pickled code. Gives their paths."""
    by_path: dict[str, list[CodeType]] = defaultdict(list)
    for definition in Catalogue(tuple(old_code)).by_key.values():
        if isinstance(definition, FunctionType):
            by_path[definition.__code__.co_filename].append(definition.__code__)
    changed = [path for path, codes in by_path.items() if _has_changed(path, codes)]
    for path in changed:
        # An entry that has no modification time is never read again from the disk.
        linecache.cache[path] = (0, None, [], path)
    return changed


def _has_changed(path: str, codes: Sequence[CodeType]) -> bool:
    source = "".join(linecache.getlines(path))
    if not source:
        return False
    try:
        module = compile(source, path, "exec", dont_inherit=True)
    except (SyntaxError, ValueError):
        return True
    present = set(_with_lines(module))
    return not all(present.issuperset(_with_lines(code)) for code in codes)


def _with_lines(code: CodeType) -> Iterator[tuple[CodeType, tuple[Any, ...]]]:
    """It and the code inside it. On Python 3.10, code objects can be equal although their lines differ."""
    yield code, tuple(code.co_lines())
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_lines(constant)
