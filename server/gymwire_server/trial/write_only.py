"""A stand-in for a variable, which shows whether an environment ever reads what it wrote there."""

from __future__ import annotations

from typing import Any, NoReturn


class WriteOnly:
    """Takes `+=`, `append`, assignments and any other call. Using its value raises, and is noted."""

    def __init__(self) -> None:
        vars(self)["reads"] = []

    def _absorb(self, *_: Any, **__: Any) -> WriteOnly:
        return self

    def _read(self, *_: Any, **__: Any) -> NoReturn:
        self.reads.append(True)
        raise TypeError("a trial has replaced this variable, to see whether it is read")

    def __getattr__(self, name: str) -> WriteOnly:
        if name.startswith("__"):
            self._read()
        return self

    def __setattr__(self, name: str, value: Any) -> None:
        """Ignores the assignment."""

    __call__ = __getitem__ = __setitem__ = __add__ = __radd__ = __sub__ = _absorb
    __bool__ = __len__ = __iter__ = __contains__ = __index__ = __float__ = __hash__ = _read
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __repr__ = __format__ = _read
