"""Moves the paths that a state holds from one instance's folders to another's, as it is pickled and loaded."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import PurePath
from tempfile import TemporaryDirectory
from typing import Any

# Stored snapshots hold these keys: changing one changes the format.
_TEXT, _PATH, _OWNER = "text in folder", "path in folder", "owner of folder"
KINDS_OF_KEYS = (_TEXT, _PATH, _OWNER)
_NAME_CHARACTER = r"[\w.~+@-]"

active_rebasing: ContextVar["Rebasing | None"] = ContextVar("active_rebasing", default=None)


class Rebasing:
    """The folders of one instance, as the source or the target of a copy.

    Args:
        roots: For each folder, its path as given and with links resolved; or nothing, if there is none yet.
        owner_of: Gives the `TemporaryDirectory` of a folder, by its index.

    Attributes:
        found: How many paths into the folders have been pickled.
    """

    def __init__(self, roots: Sequence[Sequence[str]], owner_of: Callable[[int], Any]) -> None:
        self._roots, self._owner_of = roots, owner_of
        self._places: dict[str, tuple[int, int]] = {}
        for index, spellings in enumerate(roots):
            for number, spelling in enumerate(spellings):
                self._places.setdefault(spelling, (index, number))
        choices = "|".join(map(re.escape, sorted(self._places, key=len, reverse=True)))
        # A path may be part of a command or a URL. "/tmp/a" is not in "/tmp/ab", "/tmp/a.txt" or "/var/tmp/a".
        self._pattern = rf"(?<!{_NAME_CHARACTER})({choices})(?!{_NAME_CHARACTER}*\w)"
        self.found = 0

    @contextmanager
    def active(self) -> Iterator[None]:
        token = active_rebasing.set(self)
        try:
            yield
        finally:
            active_rebasing.reset(token)

    def key_for(self, obj: Any) -> tuple[Any, ...] | None:
        """What to pickle in place of `obj`, or None if it does not lead into a folder."""
        if type(obj) is str:
            pieces = self._pieces(obj)
            return (_TEXT, pieces) if pieces else None
        if isinstance(obj, PurePath):
            pieces = self._pieces(str(obj))
            return (_PATH, pieces, type(obj)) if pieces else None
        if isinstance(obj, TemporaryDirectory) and (place := self._places.get(os.fsdecode(obj.name))):
            return _OWNER, place[0]
        return None

    def _pieces(self, text: str) -> list[Any] | None:
        for spelling in self._places:
            if spelling in text:
                break
        else:
            return None
        parts = re.split(self._pattern, text)
        if len(parts) == 1:
            return None
        self.found += 1
        # The rest becomes bytes, since the pickler would offer each string of a key to `key_for` again.
        return [
            self._places[part] if position % 2 else part.encode(errors="surrogatepass")
            for position, part in enumerate(parts)
        ]

    def resolve(self, key: tuple[Any, ...]) -> Any:
        if key[0] == _OWNER:
            return self._owner_of(key[1])
        text = "".join(
            piece.decode(errors="surrogatepass") if type(piece) is bytes else self._roots[piece[0]][piece[1]]
            for piece in key[1]
        )
        return key[2](text) if key[0] == _PATH else text
