"""The snapshot key, and the signatures that guard opaque state."""

from __future__ import annotations

import functools
import hashlib
import hmac
import logging
import os
import secrets
import stat
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import zstandard

from gymwire.errors import InvalidRequest, SnapshotError
from gymwire.v1 import snapshots_pb2 as pb
from gymwire.wire.tensors import decompress_into
from gymwire_server.config_files import SettingsError, read_text

if TYPE_CHECKING:
    from gymwire_server.settings import Settings

log = logging.getLogger("gymwire")
MAX_SIGNED_CONTENT_BYTES = 8 << 20
# Keeps a signature of one kind from passing for the other.
_CONTENT_PURPOSE = b"content"
_FAILURE_PURPOSE = b"failure"


class Signer:
    """Signs opaque state, which is pickled, so that a server loads only what a holder of its key wrote."""

    def __init__(self, key: bytes) -> None:
        self._key = key
        # Key ids are public, so guessing a key from its id is made slow.
        self.key_id = hashlib.pbkdf2_hmac("sha256", key, b"gymwire key id", 20_000)[:8].hex()

    def seal(self, message: pb.Opaque, frame: bytes, origin: pb.Origin, content: bytes | None = None) -> None:
        """Signs the frame of `message`, together with `origin`'s fingerprint and versions.

        Args:
            content: What the frame expands to. Once that is signed too, an archive may compress it anew.
        """
        message.key_id = self.key_id
        message.signature = self._sign(frame, origin)
        if content is not None and len(content) <= MAX_SIGNED_CONTENT_BYTES:
            message.content_signature = self._sign(content, origin, _CONTENT_PURPOSE)

    def check(self, message: pb.Opaque, frame: bytes, origin: pb.Origin) -> None:
        """Raises `SnapshotError` if `message` has another key, or it or its frame was altered."""
        if message.key_id != self.key_id:
            raise SnapshotError(
                f"the snapshot was signed with another key ({message.key_id[:16]!r}) than this server's "
                f"({self.key_id!r}): give both servers the same GYMWIRE_SNAPSHOT_KEY"
            )
        is_as_signed = hmac.compare_digest(message.signature, self._sign(frame, origin))
        if not is_as_signed and not self._has_signed_content(message, frame, origin):
            raise SnapshotError("the snapshot was altered: its signature does not hold")

    def sign_failure(self, frame: bytes) -> bytes:
        """The signature of a failure's record."""
        return self._sign(frame, pb.Origin(), _FAILURE_PURPOSE)

    def _has_signed_content(self, message: pb.Opaque, frame: bytes, origin: pb.Origin) -> bool:
        """The frame is not trusted yet, so it is expanded only within a limit."""
        try:
            size = zstandard.frame_content_size(frame)
            if not message.content_signature or not 0 <= size <= MAX_SIGNED_CONTENT_BYTES:
                return False
            content = bytearray(size)
            decompress_into(frame, content)
        except (zstandard.ZstdError, InvalidRequest):
            return False
        return hmac.compare_digest(message.content_signature, self._sign(content, origin, _CONTENT_PURPOSE))

    def _sign(self, signed: bytes | bytearray, origin: pb.Origin, purpose: bytes = b"") -> bytes:
        versions = origin.versions
        pairs = tuple((name, versions[name]) for name in sorted(versions))
        signature = _hmac_for_origin(self._key, origin.fingerprint, pairs, purpose).copy()
        signature.update(signed)
        return signature.digest()


@functools.lru_cache(maxsize=64)
def _hmac_for_origin(
    key: bytes, fingerprint: bytes, versions: tuple[tuple[str, str], ...], purpose: bytes
) -> hmac.HMAC:
    """An HMAC that has already hashed an origin. It is cached, so copy it before adding to it."""
    context = ascii((fingerprint.hex(), list(versions))).encode()
    return hmac.new(key, hashlib.sha256(purpose + context).digest(), "sha256")


def load_key(settings: Settings) -> bytes:
    """Returns the snapshot key: from the settings, from their key file, or from a file kept for this user.

    Raises:
        SettingsError: The key is blank, or its file is unreadable or empty.
    """
    if settings.snapshot_key:
        text = settings.snapshot_key.get_secret_value().strip()
        if not text:
            raise SettingsError("snapshot_key holds only white space")
        return text.encode()
    path = settings.snapshot_key_file
    if path is None:
        try:
            path = _own_key_file()
        except (OSError, RuntimeError) as error:
            log.warning(
                "cannot keep a snapshot key (%s), so signed snapshots will not outlive this server, and no pool "
                "can fail over to its restart or to another server. Set GYMWIRE_SNAPSHOT_KEY",
                error,
            )
            return secrets.token_hex(32).encode()
    key = read_text(path).strip()
    if not key:
        raise SettingsError(f"the snapshot key file {path} is empty")
    return key.encode()


def _own_key_file() -> Path:
    if chosen := os.environ.get("XDG_STATE_HOME"):
        return _key_file_in(Path(chosen) / "gymwire")
    try:
        return _key_file_in(Path.home() / ".local" / "state" / "gymwire")
    except (OSError, RuntimeError) as error:
        # Service accounts and containers often have no home. A new key at each start would end failover.
        path = _key_file_in(private_temporary_folder())
        log.warning(
            "cannot keep a snapshot key in the home folder (%s), so it is in %s, and lasts only as long as "
            "that file. Set GYMWIRE_SNAPSHOT_KEY to keep snapshots for longer",
            error,
            path,
        )
        return path


def private_temporary_path() -> Path:
    return Path(tempfile.gettempdir()) / f"gymwire-state-{os.geteuid()}"


def private_temporary_folder() -> Path:
    """Makes it if need be. Raises OSError unless only this user can open it."""
    folder = private_temporary_path()
    with suppress(FileExistsError):
        folder.mkdir(mode=0o700)
    # Anyone could have made it first, and whoever knows the key can run code on the server.
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid() or found.st_mode & 0o077:
        raise PermissionError(f"{folder} is not a folder that only this user can open")
    return folder


def _key_file_in(folder: Path) -> Path:
    path = folder / "snapshot.key"
    if not path.exists():
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=folder) as draft:
            draft.write(secrets.token_hex(32) + "\n")
            draft.flush()
            os.fsync(draft.fileno())
            # Of several servers that start at once, the first to link wins.
            with suppress(FileExistsError):
                os.link(draft.name, path)
    return path
