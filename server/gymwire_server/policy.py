"""What clients may build and touch."""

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
from gymwire_server.settings import Settings

# These touch no file, open no window and take no function.
HARMLESS_WRAPPERS = (
    *("AddRenderObservation", "AddWhiteNoise", "AtariPreprocessing", "Autoreset", "ClipAction", "ClipReward"),
    *(
        "DelayObservation",
        "DiscretizeAction",
        "DiscretizeObservation",
        "DtypeObservation",
        "FilterObservation",
    ),
    *("FlattenObservation", "FrameStackObservation", "GrayscaleObservation", "MaxAndSkipObservation"),
    *("NormalizeObservation", "NormalizeReward", "ObstructView", "OrderEnforcing", "RecordEpisodeStatistics"),
    *("RenderCollection", "RepeatAction", "RescaleAction", "RescaleObservation", "ReshapeObservation"),
    *("ResizeObservation", "StickyAction", "TimeAwareObservation", "TimeLimit"),
)
# These build whatever their arguments name, or connect to it.
_NEVER_SERVED = ("gymwire/Remote*", "GymV2?Environment*")
_LIFECYCLE = ("step", "reset", "close", "close_extras")
# These reach any attribute by its name, or are the links between wrappers.
_INDIRECT = ("get_wrapper_attr", "set_wrapper_attr", "has_wrapper_attr", "call", "get_attr", "set_attr")
_FILE_NAME = re.compile(
    r"(^|_)(dirs?|directory|folder|xml|urdf|rom|urls?|uri|modules?|entry_point|checkpoint)($|_)"
    r"|(?<!pro)files?($|_)|paths?$|(^|_)path_to|file_?name|(log|out|save|data|work)dir|(^|_)fname"
)
# open() takes a number too, and the worker's own pipe is one.
_DESCRIPTOR_NAME = re.compile(r"(^|_)(file|file_?name|file_?path|fileno|fd)$|^path$")
_FILE_METHOD = re.compile(
    r"(^|_)(re)?(save|load|dump|write|read|open|export|import|exec|execute|eval)(s|z|fig|txt|file)?($|_)"
)
_FILE_VALUE = re.compile(
    r"(/|~[\w.-]*/|\.\.?/|[A-Za-z]:\\|\w+://)[^\n]*|[^\n]*/\.\./[^\n]*|\S+\.(xml|urdf|json|ya?ml|toml|ini|cfg"
    r"|txt|csv|log|db|sh|py|so|bin|pkl|pickle|np[yz]|pt|h5|png|jpe?g|gif|mp4|zip|key|pem)",
    re.IGNORECASE,
)
_MAX_PATH = 4096


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


class Policy:
    def __init__(self, settings: Settings) -> None:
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
        for name, value in arguments.items():
            if not matches(name, self._settings.allow_arguments if allowed is None else allowed):
                whose = "its setting" if allowed is None else "the preset's own"
                raise Denied(
                    f"this server does not allow the argument {name!r} (see {whose} allow_arguments)"
                )
            self._check_render_mode(name, value)
        self.check_no_files(arguments)

    def wrapper_path(self, name: str) -> str:
        """The module:Class of a wrapper that clients may use."""
        if name not in self._wrappers:
            near = difflib.get_close_matches(name[:100], self._wrappers, 1, cutoff=0.8)
            near = near or [known for known in self._wrappers if len(name) > 3 and known.startswith(name)]
            hint = (
                f"did you mean {near[0]!r}?"
                if near
                else "wrap on the client, or see its setting allow_wrappers"
            )
            raise Denied(f"this server does not allow the wrapper {name!r} ({hint})")
        return self._wrappers[name]

    def check_member(self, name: str) -> None:
        """Checks the name of a method or an attribute."""
        allowed = self._settings.allow_methods
        if len(name) > 200 or not name.isidentifier():
            raise InvalidRequest(f"{name!r:.100} is not the name of an attribute")
        if name in _LIFECYCLE:
            raise InvalidRequest(f"{name!r} cannot be used as an attribute: use the pool's own {name}()")
        if name.startswith("_") or name in _INDIRECT:
            if name not in allowed:
                raise Denied(f"{name!r} is private: the server's setting allow_methods would have to name it")
        elif not matches(name, allowed):
            raise Denied(f"this server does not allow {name!r} (see its setting allow_methods)")

    def check_call(self, name: str, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> None:
        self.check_member(name)
        if matches(name, allowed := self._settings.allow_files):
            return
        if _FILE_METHOD.search(_snake_case(name)):
            for _, leaf in _leaves([arguments, keywords], name, allowed):
                if isinstance(leaf, str):
                    raise _file_denied(name)
        self.check_no_files([arguments, keywords], name)

    def check_set(self, name: str, value: Any) -> None:
        self.check_member(name)
        self._check_render_mode(name, value)
        self.check_no_files({name: value})

    def check_no_files(self, values: Any, name: str = "options") -> None:
        """Refuses what has the name, or the look, of a file's path."""
        if "*" in (allowed := self._settings.allow_files):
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
    if len(text) > _MAX_PATH and len(text := os.path.normpath(text)) > _MAX_PATH:
        return False
    if _FILE_VALUE.fullmatch(text.strip()):
        return True
    # Lines of text may start with "//", as a maze's comment does.
    folder = os.path.dirname(text).rstrip("/")
    return os.path.isfile(text) or os.path.isdir(folder)


def _leaves(value: Any, name: str, exempt: Sequence[str] = ()) -> Iterator[tuple[str, str | int]]:
    """Each text and integer in a value, with the name that it goes by. Leaves out what is `exempt`."""
    if isinstance(value, str | bytes):
        if value:
            yield name, os.fsdecode(value)
    elif isinstance(value, int | np.integer):
        if not isinstance(value, bool):
            yield name, int(value)
    elif isinstance(value, Mapping):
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
