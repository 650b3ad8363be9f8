"""Reads the files that an operator writes: settings, keys and certificates."""

from __future__ import annotations

from pathlib import Path


class SettingsError(ValueError):
    """The server cannot start as it is configured."""


def read_text(path: Path) -> str:
    """Reads a file as editors save it: UTF-8 or UTF-16, with or without a BOM, with any line ending."""
    try:
        data = path.read_bytes()
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except OSError as error:
        raise SettingsError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise SettingsError(f"cannot read {path}: it is not UTF-8 text") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")
