"""The server's policy: which environments, wrappers, arguments and attributes clients may use."""

from __future__ import annotations

import difflib
import functools
import glob
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any, Literal, NamedTuple
from urllib.parse import unquote

import gymnasium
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
# Names of arguments that suggest a file or a folder.
_PLACE_NAME = re.compile(
    r"(^|_)(dirs?|directory|folder|xml|urdf|rom|checkpoint)($|_)"
    r"|(?<!pro)files?($|_)|paths?$|(^|_)path_to|file_?name|(log|out|save|data|work)dir|(^|_)fname"
)
# Those, and names that suggest a URL or a module.
_FILE_NAME = re.compile(_PLACE_NAME.pattern + r"|(^|_)(urls?|uri|modules?|entry_point)($|_)")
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
# The start of a chat command, such as "/brief What is 2+2?".
_SLASH_COMMAND = re.compile(r"/[\w-]+\s+\S")
# The start of a URL that holds a path on this machine, such as "file:///a" or "sqlite:////a", up to that path.
_LOCAL_URL = re.compile(r"file:(//[^/]*)?|[\w+]{1,30}:///", re.IGNORECASE)
_WHITESPACE = re.compile(r"\s")
_MAX_PATH = 4096
_MAX_NAME = 200
_MAX_LISTED = 10
_MAX_SHOWN = 100


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


class _Leaf(NamedTuple):
    """A string or an integer somewhere in a value."""

    value: str | int
    role: Literal["value", "item", "key"]
    """Whether it is the whole value of a key, is in a list, or is itself a key."""
    key: str
    """The nearest key above it."""
    holder: str
    """The name that exempts it: `key`, or a key further up that suggests files, such as "paths"."""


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
        if self.serves(env_id):
            return
        refusal = f"this server does not allow the environment {env_id!r}"
        if matches(env_id, _NEVER_SERVED):
            raise Denied(f"{refusal}, whatever allow_envs says: it builds anything that its arguments name")
        raise Denied(f"{refusal}. {self._remedy('allow_envs', [env_id])}")

    def check_arguments(self, arguments: Mapping[str, Any], allowed: Sequence[str] | None = None) -> None:
        """Checks constructor arguments. `allowed` is a preset's own patterns, which replace the setting's."""
        patterns = self._settings.allow_arguments if allowed is None else allowed
        if refused := [name for name in arguments if not matches(name, patterns)][:_MAX_LISTED]:
            where = "the server" if allowed is None else "the preset"
            raise Denied(
                f"this server does not allow the argument {_listed(refused)}. "
                + _remedy(where, "allow_arguments", patterns, refused)
            )
        for name, value in arguments.items():
            self._check_render_mode(name, value)
        self._check_no_file_arguments(arguments, "arguments")

    def check_wrapper_arguments(self, arguments: Mapping[str, Any]) -> None:
        self._check_no_file_arguments(arguments, "arguments")

    def wrapper_path(self, name: str) -> str:
        """Returns the "module:Class" of a wrapper, or raises `Denied` if clients may not use it."""
        if name not in self._wrappers:
            raise Denied(f"this server does not allow the wrapper {name!r:.200}{self._wrapper_hint(name)}")
        return self._wrappers[name]

    def _wrapper_hint(self, name: str) -> str:
        if name in HARMLESS_WRAPPERS:
            return f". {self._remedy('builtin_wrappers', [name])}"
        if name in gymnasium.wrappers.__all__:
            path = f"gymnasium.wrappers:{name}"
        elif ":" in name:
            path = name
        else:
            similar = difflib.get_close_matches(name[:100], self._wrappers, n=1, cutoff=0.8)
            if not similar and len(name) > 3:
                similar = [known for known in self._wrappers if known.startswith(name)]
            if similar:
                return f" (did you mean {similar[0]!r}?)"
            path = f"its_module:{name}"
        return f", so wrap on the client. {self._remedy('allow_wrappers', [path])}"

    def check_member(self, name: str) -> None:
        """Checks the name of a method or an attribute. In a dotted name, each part must pass."""
        parts = name.split(".")
        if len(name) > _MAX_NAME or not all(part.isidentifier() for part in parts):
            raise InvalidRequest(f"{name!r:.100} is not the name of an attribute")
        if refused := [part for part in parts if not self._allows_part(part)]:
            first = refused[0]
            reason = (
                f"{first!r} is private" if _is_private(first) else f"this server does not allow {first!r}"
            )
            raise Denied(f"{reason}. {self._remedy('allow_methods', refused)}")

    def _allows_part(self, name: str) -> bool:
        if name in _LIFECYCLE:
            raise InvalidRequest(f"{name!r} cannot be used as an attribute: use the pool's own {name}()")
        allowed = self._settings.allow_methods
        return name in allowed if _is_private(name) else matches(name, allowed)

    def check_call(self, name: str, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> None:
        self.check_member(name)
        allowed = self._settings.allow_files
        if matches(name, allowed):
            return
        if _FILE_METHOD.search(_snake_case(name)) and any(
            isinstance(leaf.value, str) for leaf in _leaves([arguments, keywords], name, allowed)
        ):
            raise self._file_denied([name], "could read or write a file on the server, or run code there")
        self._check_no_file_arguments([arguments, keywords], name)

    def check_set(self, name: str, value: Any) -> None:
        self.check_member(name)
        self._check_render_mode(name.rpartition(".")[2], value)
        self._check_no_file_arguments({name: value}, name)

    def check_no_files(self, values: Any, name: str = "options", slot: int | None = None) -> None:
        """Checks reset options. They carry tasks, so only what leads to a file or folder here is refused.

        Args:
            slot: The one that they are for, unless they are for all.
        """
        if holders := self._holders(values, name, _leads_to_a_file):
            where = "" if slot is None else f"in the options of slot {slot} "
            reason = f"{where}holds a path to a file or folder on the server: {_first_value(holders)}"
            raise self._file_denied(list(holders), reason)

    def _check_no_file_arguments(self, values: Any, name: str) -> None:
        """Refuses whatever could be a path, by its name or its looks.

        Constructors and methods commonly look a name up in a folder of their own, download it or import it,
        so here it is not enough that the text leads to nothing as it stands.
        """
        if holders := self._holders(values, name, _could_name_a_file):
            raise self._file_denied(
                list(holders), f"could name a file or a module on the server: {_first_value(holders)}"
            )

    def _holders(self, values: Any, name: str, is_refused: Callable[[_Leaf], bool]) -> dict[str, str | int]:
        """The names that `allow_files` lacks for `values` to pass, each with the first value that it refuses."""
        allowed = self._settings.allow_files
        if "*" in allowed or name in allowed:
            return {}
        holders: dict[str, str | int] = {}
        for leaf in _leaves(values, name, allowed):
            if leaf.holder not in holders and is_refused(leaf):
                holders[leaf.holder] = leaf.value
                if len(holders) == _MAX_LISTED:
                    break
        return holders

    def _file_denied(self, names: list[str], reason: str) -> Denied:
        return Denied(
            f"{_listed(names)} {reason}. {self._remedy('allow_files', names)}. "
            "A call with no address skips this check; a local server from gymwire.serve() applies it"
        )

    def _remedy(self, setting: str, names: list[str]) -> str:
        return _remedy("the server", setting, getattr(self._settings, setting), names)

    @staticmethod
    def _check_render_mode(name: str, value: Any) -> None:
        # "human_list" opens one too.
        if name == "render_mode" and any(
            str(leaf.value).startswith("human") for leaf in _leaves(value, name)
        ):
            raise InvalidRequest("render_mode 'human' would open a window on the server: ask for 'rgb_array'")


def _is_private(name: str) -> bool:
    return name.startswith("_") or name in _INDIRECT


def _listed(names: list[str]) -> str:
    return ", ".join(f"{name!r:.100}" for name in names)


def _first_value(holders: dict[str, str | int]) -> str:
    value = next(iter(holders.values()))
    if isinstance(value, int):
        return str(value) if value.bit_length() < _MAX_SHOWN else "a large integer"
    return ascii(value) if len(value) <= _MAX_SHOWN else f"{value[:_MAX_SHOWN]!a}..."


def _remedy(where: str, setting: str, current: Sequence[str], names: list[str]) -> str:
    """Gives the whole new value of a setting, as TOML, because one with only `names` would drop the others."""
    added = [_pattern_for(name) for name in dict.fromkeys(names)]
    if len(current) > _MAX_LISTED:
        return f"To allow it, add {json.dumps(added)[1:-1]} to {setting} in {where}'s settings"
    return f"To allow it, give {where} the setting {setting} = {json.dumps([*current, *added])}"


def _pattern_for(name: str) -> str:
    if len(name) < _MAX_NAME:
        return glob.escape(name)
    return f"*{glob.escape(name[-_MAX_NAME:])}"


@functools.lru_cache(maxsize=1024)
def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|\W", "_", name).lower()


@functools.lru_cache(maxsize=4096)
def _sounds_like(names: re.Pattern[str], name: str) -> bool:
    return names.search(_snake_case(name)) is not None


def _could_name_a_file(leaf: _Leaf) -> bool:
    if isinstance(leaf.value, int):
        return _sounds_like(_DESCRIPTOR_NAME, leaf.holder)
    if leaf.role == "key" and not _looks_like_path(leaf.value):
        return False
    return _sounds_like(_FILE_NAME, leaf.holder) or _looks_like_path(leaf.value)


def _looks_like_path(text: str) -> bool:
    # The OS refuses a long path, but pathlib would first drop padding such as "./././".
    if len(text) > _MAX_PATH:
        text = os.path.normpath(text)
        if len(text) > _MAX_PATH:
            return False
    is_command = _SLASH_COMMAND.match(text) and "/../" not in text
    if not is_command and _FILE_VALUE.fullmatch(text.strip()):
        return True
    # Stripping the slashes keeps text that starts with "//", such as a maze's comment, from counting as a
    # path in the root folder.
    folder = os.path.dirname(text).rstrip("/")
    return os.path.isfile(text) or os.path.isdir(folder)


def _leads_to_a_file(leaf: _Leaf) -> bool:
    """Whether an environment that opened this part of a task would reach the server's own files."""
    if isinstance(leaf.value, int):
        # A list of numbers is no descriptor, but may well be a path through a graph.
        return leaf.role == "value" and _sounds_like(_DESCRIPTOR_NAME, leaf.key)
    # The keys of "files" are relative to a folder of the environment's, and the values are their contents.
    is_named_as_path = leaf.role != "key" and "." not in leaf.key and _sounds_like(_PLACE_NAME, leaf.key)
    is_reached = _is_in_server_folder if is_named_as_path else _is_server_path
    return any(map(is_reached, _readings_as_path(leaf.value)))


def _readings_as_path(text: str) -> set[str]:
    """The paths that code commonly makes of a text."""
    readings = {text}
    stripped = text.strip()
    if stripped.startswith(("/", "./", "../")):
        readings.add(stripped)
    elif stripped.startswith("~"):
        # This raises for a user name that the system cannot look up, which then names no folder.
        with suppress(ValueError):
            readings.add(os.path.expanduser(stripped))
    elif url := _LOCAL_URL.match(stripped):
        path = unquote(stripped[url.end() :].partition("?")[0])
        readings |= {path, f"/{path}"}
    return readings


def _is_server_path(path: str) -> bool:
    """Whether text that may be anything is a path to something that is here, or to a new file beside it."""
    if "/" not in path:
        # A word such as "tests" or "algebra" is not taken for a folder.
        return path == ".." or (len(path) < _MAX_PATH and os.path.isfile(path))
    # Libraries drop padding such as "./" and "a/../" before the OS sees a path.
    normal = os.path.normpath(path)
    if len(normal) > _MAX_PATH or not path.strip("/"):
        return False
    if os.path.lexists(path) or os.path.isfile(normal):
        return True
    folder, name = os.path.split(normal)
    if _climbs(normal):
        # Joined to a folder of the environment's, it would leave that folder.
        return not _WHITESPACE.search(path)
    # A sentence can start with a path, and "/help" is more likely a command than a new file in the root folder.
    is_new_file = os.path.isabs(folder) and folder.strip("/") != "" and not _WHITESPACE.search(name)
    return is_new_file and os.path.isdir(folder)


def _is_in_server_folder(path: str) -> bool:
    """Whether text that is meant as a path lies anywhere under a folder that is here."""
    normal = os.path.normpath(path)
    root = "/" if os.path.isabs(normal) else ""
    top = normal.lstrip("/").partition("/")[0]
    return _climbs(normal) or os.path.lexists(root + top) or os.path.lexists(path)


def _climbs(normal_path: str) -> bool:
    return normal_path.partition("/")[0] == ".."


def _leaves(value: Any, name: str, exempt: Sequence[str] = ()) -> Iterator[_Leaf]:
    """Yields each string and integer in `value`, and each key with a slash. Keys that match `exempt` are skipped."""

    def walk(value: Any, role: Literal["value", "item"], key: str, holder: str) -> Iterator[_Leaf]:
        if isinstance(value, (str, bytes)):
            if value:
                yield _Leaf(os.fsdecode(value), role, key, holder)
        elif isinstance(value, (int, np.integer)):
            if not isinstance(value, bool):
                yield _Leaf(int(value), role, key, holder)
        elif isinstance(value, (list, tuple)):
            for item in value:
                yield from walk(item, "item", key, holder)
        elif isinstance(value, Mapping):
            # Everything under a key such as "paths" keeps that name, so that nesting cannot hide it.
            keeps_holder = _sounds_like(_FILE_NAME, holder)
            for own_key, item in value.items():
                if not isinstance(own_key, str):
                    yield from walk([own_key, item], "item", key, holder)
                elif not (exempt and matches(own_key, exempt)):
                    if "/" in own_key:
                        yield _Leaf(own_key, "key", key, holder)
                    short_key = own_key[-_MAX_NAME:]
                    yield from walk(item, "value", short_key, holder if keeps_holder else short_key)
        elif isinstance(value, np.ndarray) and value.dtype.kind in "OU":
            yield from walk(value.ravel().tolist(), "item", key, holder)

    return walk(value, "value", name, name)
