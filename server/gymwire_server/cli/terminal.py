"""Output. Text from users and servers is never read as markup, and its control characters are escaped."""

from __future__ import annotations

import json
import math
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import click
import numpy as np
from rich import progress as bars
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from gymwire.wire.status import printable

COLOUR_CODE = re.compile(r"(\x1b\[[0-9;]{0,32}m)")
_LOG_SECONDS = 5
_UNWRAPPED = 10_000

out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)


def text(value: object, style: str = "") -> Text:
    return value if isinstance(value, Text) else Text(printable(str(value)), style)


def coloured(frame: str) -> Text:
    """An `ansi` rendering, made safe to print. It keeps its colours, which some games rely on."""
    pieces = COLOUR_CODE.split(frame.replace("\r\n", "\n").expandtabs().strip("\n"))
    # The split puts text at the even indexes, and colour codes at the odd ones.
    pieces[::2] = [printable(piece) for piece in pieces[::2]]
    return Text.from_ansi("".join(pieces))


def show(*parts: RenderableType) -> None:
    """Prints to standard output. Lines are wrapped on a terminal, but not in a pipe."""
    if out.is_terminal:
        for part in parts:
            out.print(part)
        return
    wide = Console(markup=False, emoji=False, highlight=False, width=_UNWRAPPED)
    with wide.capture() as captured:
        for part in parts:
            wide.print(part)
    click.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], numeric: Sequence[str] = ()) -> Table:
    made = Table(box=None, pad_edge=False)
    for heading in headings:
        made.add_column(heading, justify="right" if heading in numeric else "left", overflow="fold")
    for row in rows:
        made.add_row(*map(text, row))
    return made


def facts(rows: Iterable[tuple[object, object]]) -> Table:
    """A table of names and values. Rows whose value is None or empty are left out."""
    made = Table.grid(padding=(0, 2))
    made.add_column(style="bold", no_wrap=True)
    made.add_column(overflow="fold")
    for name, value in rows:
        if value is not None and value != "":
            made.add_row(text(name), text(value))
    return made


def short(value: Any, limit: int = 120) -> str:
    with np.printoptions(threshold=24, edgeitems=2):
        return printable(" ".join(repr(value).split()), limit)


def pairs(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={short(value)}" for name, value in values.items())


def count(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def plain(value: Any) -> Any:
    """Converts `value` to what strict JSON can hold. Infinities, NaN and unknown objects become text."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.char not in "gG":
        return plain(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, str | int | None) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return str(value)


def show_json(value: Any, indent: int | None = 2) -> None:
    click.echo(json.dumps(plain(value), indent=indent))


@contextmanager
def progress(label: str, total: float | None = None) -> Iterator[Callable[[float], None]]:
    """Shows progress on standard error: a bar on a terminal, and otherwise a line every few seconds.

    Yields a function to call with the amount that is done so far.
    """
    # Only one bar can be drawn at a time, so the console's threads get none.
    if not err.is_terminal or threading.current_thread() is not threading.main_thread():
        logged = time.monotonic()

        def log(done: float) -> None:
            nonlocal logged
            if total and time.monotonic() - logged > _LOG_SECONDS:
                logged = time.monotonic()
                click.echo(f"{printable(label)}: {min(done / total, 1):.0%}", err=True)

        yield log
        return
    columns = [bars.SpinnerColumn(), bars.TextColumn("{task.description}", markup=False)]
    if total:
        columns += [bars.BarColumn(), bars.TaskProgressColumn(), bars.TimeRemainingColumn()]
    with bars.Progress(
        *columns, console=err, transient=True, redirect_stdout=False, refresh_per_second=5
    ) as bar:
        task = bar.add_task(printable(label), total=total)
        yield lambda done: bar.update(task, completed=done)
