"""The settings that workers get."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple


class WorkerSettings(NamedTuple):
    """A part of `Settings`, where each is described.

    It holds no token or key. It is also plain Python, since loading Pydantic would make every worker start
    a third slower.
    """

    imports: list[str]
    global_random: list[str]
    tls_cert: Path | None
    tls_key: Path | None
    tls_client_ca: Path | None
    allow_envs: list[str]
    allow_arguments: list[str]
    allow_methods: list[str]
    allow_files: list[str]
    allow_wrappers: list[str]
    builtin_wrappers: list[str]
    step_timeout: float
    max_message_bytes: int
    max_depth: int
    max_tensor_bytes: int
    max_decompressed_bytes: int
    max_directory_bytes: int
    max_directory_files: int
    max_unread_bytes: int
    max_journal_bytes: int
    max_replay_seconds: float
    metrics_port: int | None
    log_format: str
    log_level: str
