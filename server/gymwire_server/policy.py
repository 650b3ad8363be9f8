"""The server's policy: which environments, wrappers, arguments and attributes clients may use."""

from __future__ import annotations

import difflib
import functools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from gymwire.errors import Denied, InvalidRequest
from gymwire_server.worker_settings import WorkerSettings

# These touch no file, open no window and take no function.
HARMLESS_WRAPPERS = (
    "AddRenderObservation",
    "AddWhiteNoise",
    "AtariPreprocessing",
    "Autoreset",
    "ClipAction",
    "ClipReward",
    "DelayObservation",
    "DiscretizeAction",
    "DiscretizeObservation",
    "DtypeObservation",
    "FilterObservation",
    "FlattenObservation",
    "FrameStackObservation",
    "GrayscaleObservation",
    "MaxAndSkipObservation",
    "NormalizeObservation",
    "NormalizeReward",
    "ObstructView",
    "OrderEnforcing",
    "RecordEpisodeStatistics",
    "RenderCollection",
    "RepeatAction",
    "RescaleAction",
    "RescaleObservation",
    "ReshapeObservation",
    "ResizeObservation",
    "StickyAction",
    "TimeAwareObservation",
    "TimeLimit",
)
# These build whatever their arguments name, or connect to it.
_NEVER_SERVED = ("gymwire/Remote*", "GymV2?Environment*")
_LIFECYCLE = ("step", "reset", "close", "close_extras")
# These reach any attribute by its name, and so would bypass the checks on names.
_INDIRECT = ("get_wrapper_attr", "set_wrapper_attr", "has_wrapper_attr", "call", "get_attr", "set_attr")
# Names of arguments that suggest a file, a folder, a URL or a module.
_FILE_NAME = re.compile(
    r"(^|_)(dirs?|directory|folder|xml|urdf|rom|urls?|uri|modules?|entry_point|checkpoint)($|_)"
    r"|(?<!pro)files?($|_)|paths?$|(^|_)path_to|file_?name|(log|out|save|data|work)dir|(^|_)fname"
)
# Names for which an integer is refused too: open() accepts a descriptor, such as the worker's own pipe.
_DESCRIPTOR_NAME = re.compile(r"(^|_)(file|file_?name|file_?path|fileno|fd)$|^path$")
# Names of methods that suggest reading or writing a file, or running code.
_FILE_METHOD = re.compile(
    r"(^|_)(re)?(save|load|dump|tofile|fromfile|write|read|open|export|import|exec|execute|eval)(s|z|fig|txt|file)?($|_)"
)
# Text that looks like a path or a URL, whatever its argument is called.
_FILE_VALUE = re.compile(
    r"(/|~[\w.-]*/|\.\.?/|[A-Za-z]:\\|\w+://)[^\n]*|[^\n]*/\.\./[^\n]*|\S+\.(xml|urdf|json|ya?ml|toml|ini|cfg"
    r"|txt|csv|log|db|sh|py|so|bin|pkl|pickle|np[yz]|pt|h5|png|jpe?g|gif|mp4|zip|key|pem)",
    re.IGNORECASE,
)
_MAX_PATH = 4096


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


class Policy:
    """Applies the `allow_*` settings. The `check_*` methods raise `Denied` or `InvalidRequest`."""

    def __init__(self, settings: WorkerSettings) -> None:
        self._settings = settings
        self._wrappers = {
            name: f"gymnasium.wrappers:{name}"
            for name in HARMLESS_WRAPPERS
            if matches(name, settings.builtin_wrappers)
        }
        for path in settings.allow_wrappers:
            self._wrappers[path] = self._wrappers[path.partition(":")[2]] = path

    def serves(self, env_id: str) -> bool:
        return matches(env_id, self._settings.allow_envs) and not matches(env_id, _NEVER_SERVED)

    def check_environment(self, env_id: str) -> None:
        if not self.serves(env_id):
            raise Denied(
                f"this server does not allow the environment {env_id!r} (see its setting allow_envs)"
            )

    def check_arguments(self, arguments: Mapping[str, Any], allowed: Sequence[str] | None = None) -> None:
        """Checks constructor arguments. `allowed` is a preset's own patterns, which replace the setting's."""
        for name, value in arguments.items():
            if not matches(name, self._settings.allow_arguments if allowed is None else allowed):
                whose = "its setting" if allowed is None else "the preset's own"
                raise Denied(
                    f"this server does not allow the argument {name!r} (see {whose} allow_arguments)"
                )
            self._check_render_mode(name, value)
        self.check_no_files(arguments)

    def wrapper_path(self, name: str) -> str:
        """Returns the "module:Class" of a wrapper, or raises `Denied` if clients may not use it."""
        if name not in self._wrappers:
            raise Denied(f"this server does not allow the wrapper {name!r} ({self._wrapper_hint(name)})")
        return self._wrappers[name]

    def _wrapper_hint(self, name: str) -> str:
        similar = difflib.get_close_matches(name[:100], self._wrappers, n=1, cutoff=0.8)
        if not similar and len(name) > 3:
            similar = [known for known in self._wrappers if known.startswith(name)]
        if similar:
            return f"did you mean {similar[0]!r}?"
        return "wrap on the client, or see its setting allow_wrappers"

    def check_member(self, name: str) -> None:
        """Checks the name of a method or an attribute. In a dotted name, each part must pass."""
        if len(name) > 200 or not all(part.isidentifier() for part in name.split(".")):
            raise InvalidRequest(f"{name!r:.100} is not the name of an attribute")
        for part in name.split("."):
            self._check_part(part)

    def _check_part(self, name: str) -> None:
        allowed = self._settings.allow_methods
        if name in _LIFECYCLE:
            raise InvalidRequest(f"{name!r} cannot be used as an attribute: use the pool's own {name}()")
        if name.startswith("_") or name in _INDIRECT:
            if name not in allowed:
                raise Denied(f"{name!r} is private: the server's setting allow_methods would have to name it")
        elif not matches(name, allowed):
            raise Denied(f"this server does not allow {name!r} (see its setting allow_methods)")

    def check_call(self, name: str, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> None:
        self.check_member(name)
        allowed = self._settings.allow_files
        if matches(name, allowed):
            return
        if _FILE_METHOD.search(_snake_case(name)):
            for _, leaf in _leaves([arguments, keywords], name, allowed):
                if isinstance(leaf, str):
                    raise _file_denied(name)
        self.check_no_files([arguments, keywords], name)

    def check_set(self, name: str, value: Any) -> None:
        self.check_member(name)
        self._check_render_mode(name.rpartition(".")[2], value)
        self.check_no_files({name: value})

    def check_no_files(self, values: Any, name: str = "options") -> None:
        """Refuses any value in `values` that could be a path, going by its name or its text."""
        allowed = self._settings.allow_files
        if "*" in allowed:
            return
        for holder, leaf in _leaves(values, name, allowed):
            if _names_a_file(holder, leaf):
                raise _file_denied(holder)

    @staticmethod
    def _check_render_mode(name: str, value: Any) -> None:
        # "human_list" opens one too.
        if name == "render_mode" and any(str(mode).startswith("human") for _, mode in _leaves(value, name)):
            raise InvalidRequest("render_mode 'human' would open a window on the server: ask for 'rgb_array'")


def _file_denied(name: str) -> Denied:
    return Denied(f"{name!r:.100} could name a file or a module on the server (see its setting allow_files)")


@functools.lru_cache(maxsize=1024)
def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|\W", "_", name).lower()


def _names_a_file(name: str, leaf: str | int) -> bool:
    if isinstance(leaf, str):
        return bool(_FILE_NAME.search(_snake_case(name))) or _looks_like_path(leaf)
    return bool(_DESCRIPTOR_NAME.search(_snake_case(name)))


def _looks_like_path(text: str) -> bool:
    # The OS refuses a long path, but pathlib would first drop padding such as "./././".
    if len(text) > _MAX_PATH:
        text = os.path.normpath(text)
        if len(text) > _MAX_PATH:
            return False
    if _FILE_VALUE.fullmatch(text.strip()):
        return True
    # Stripping the slashes keeps text that starts with "//", such as a maze's comment, from counting as a
    # path in the root folder.
    folder = os.path.dirname(text).rstrip("/")
    return os.path.isfile(text) or os.path.isdir(folder)


def _leaves(value: Any, name: str, exempt: Sequence[str] = ()) -> Iterator[tuple[str, str | int]]:
    """Yields each string and integer in `value`, with its key. Keys that match `exempt` are skipped."""
    if isinstance(value, str | bytes):
        if value:
            yield name, os.fsdecode(value)
    elif isinstance(value, int | np.integer):
        if not isinstance(value, bool):
            yield name, int(value)
    elif isinstance(value, Mapping):
        # Everything under a key such as "paths" keeps that name, so that nesting cannot hide it.
        inherited = _FILE_NAME.search(_snake_case(name))
        for key, item in value.items():
            if not isinstance(key, str):
                yield from _leaves([key, item], name, exempt)
            elif not matches(key, exempt):
                if "/" in key and _looks_like_path(key):
                    yield name, key
                yield from _leaves(item, name if inherited else key[-200:], exempt)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _leaves(item, name, exempt)
    elif isinstance(value, np.ndarray) and value.dtype.kind in "OU":
        yield from _leaves(value.ravel().tolist(), name, exempt)
