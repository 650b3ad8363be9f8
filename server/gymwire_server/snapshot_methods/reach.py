"""Follows an environment's code to all that it can reach outside its own attributes.

The analysis is a heuristic, so what it finds can only make the choice of a snapshot method more cautious.
"""

import builtins
import dis
import functools
import io
import itertools
import random
import sys
import types
from collections import deque
from collections.abc import Iterable
from importlib.machinery import EXTENSION_SUFFIXES
from typing import Any

import numpy as np

from gymwire_server.snapshot_methods.classes import module_of, native_base, package_of, short_name
from gymwire_server.snapshot_methods.declarations import shared_names
from gymwire_server.snapshot_methods.graph import GLOBAL_GENERATORS
from gymwire_server.snapshot_methods.libraries import is_library
from gymwire_server.snapshot_methods.objects import ATOMS, walk
from gymwire_server.snapshot_methods.variables import ABSENT, Watch, value_in

_MAX_DEFINITIONS, _MAX_OBJECTS = 5000, 50_000
# Modules and functions that keep state behind a file descriptor or a pointer, where a copy cannot see it.
_NATIVE_MODULES = frozenset({"mmap", "dbm", "shelve", "cffi", "_cffi_backend"})
_DESCRIPTOR_FUNCTIONS = frozenset(
    {"read", "write", "pread", "pwrite", "readv", "writev", "lseek", "ftruncate", "fstat", "fdopen"}
    | {"pipe", "pipe2", "memfd_create", "eventfd", "openpty"}
)
# Objects of these packages change with no trace that Python can see.
_STATEFUL_PACKAGES = _NATIVE_MODULES | {
    "ctypes",
    "_ctypes",
    "sqlite3",
    "_socket",
    "Box2D",
    "pymunk",
    "ale_py",
}
_STATEFUL_CLASSES = frozenset({"generator", "MjData", "cycle", "list_iterator", "range_iterator"})
_ATTRIBUTE_OPERATIONS = frozenset({"LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR"})
_SKIPPED_OPERATIONS = frozenset({"COPY", "DUP_TOP", "EXTENDED_ARG"})
_IMPORT = "import"
_GENERATOR_CLASSES = (
    random.Random,
    np.random.Generator,
    np.random.RandomState,
    np.random.BitGenerator,
    np.random.SeedSequence,
)


class Reach:
    """What the code of some objects leads to.

    Args:
        watches: Start to watch the variables that it finds, which reads each in full.

    Attributes:
        watch: The module and class variables that it uses.
        doubt: Why it may keep state where no copy and no watch can see it; or an empty string.
        modules: Those whose functions or classes it uses. A generator that is only held does not count.
        function_modules: Those whose functions it uses.
        whole_modules: Those that it uses as objects, and not only to name a member.
        names: Every global and attribute name in it.
        has_unloaded_import: Some function imports a module that is not loaded yet, and so was not followed.
    """

    def __init__(self, objects: Iterable[Any], watches: bool = True) -> None:
        self._watches = watches
        self.watch, self.doubt = Watch(), ""
        self.modules: set[str] = set()
        self.function_modules: set[str] = set()
        self.whole_modules: set[str] = set()
        self.names: set[str] = set()
        self.has_unloaded_import = False
        self._pending: deque[Any] = deque()
        self._seen: dict[int, Any] = {}
        self._followed: set[tuple[int, str]] = set()
        self._own_packages: set[str] = set()
        self._native_packages = {
            name.partition(".")[0] for name, m in list(sys.modules.items()) if _is_compiled(m)
        }
        self.add(objects)

    def add(self, objects: Iterable[Any]) -> None:
        """Follows the code of more of the environment's own objects."""
        objects = list(objects)
        for cls in set(map(type, objects)):
            self._own_packages.update(map(package_of, cls.__mro__))
            self.watch.shared |= shared_names(cls)
        for obj in objects:
            if isinstance(obj, types.FunctionType):
                # A copy holds this function's closure, so only its globals are outside.
                self._follow_code(obj)
            elif isinstance(obj, type | types.ModuleType | types.BuiltinFunctionType):
                self._visit(obj)
            else:
                self._visit(type(obj))
        while self._pending:
            self._follow(self._pending.popleft())

    def _note_doubt(self, what: str) -> None:
        if not self.doubt:
            self.doubt = f"its code uses {what}, which may keep state of its own"

    def _visit(self, definition: Any) -> None:
        if id(definition) in self._seen:
            return
        self._seen[id(definition)] = definition
        if not (isinstance(definition, type) and issubclass(definition, _GENERATOR_CLASSES)):
            self.modules.add(_module_name(definition))
        if isinstance(definition, types.FunctionType):
            self.function_modules.add(_module_name(definition))
        if isinstance(definition, types.ModuleType):
            self.whole_modules.add(definition.__name__)
        if len(self._seen) > _MAX_DEFINITIONS:
            self._note_doubt("more code than gymwire can follow")
        elif self._should_follow(_module_name(definition)):
            self._pending.append(definition)
        elif _module_name(definition) == "posix" and definition.__name__ in _DESCRIPTOR_FUNCTIONS:
            self._note_doubt(f"a file descriptor (os.{definition.__name__})")

    def _should_follow(self, module_name: str) -> bool:
        """Whether a module's code needs examining. Native code cannot be examined, so that notes a doubt."""
        package = module_name.partition(".")[0]
        foreign_native = package in self._native_packages and package not in self._own_packages
        if package in _NATIVE_MODULES or (foreign_native and not is_library(package)):
            self._note_doubt(f"the native package {package}")
            return False
        if is_library(package):
            return False
        if _is_compiled(sys.modules.get(module_name)):
            self._note_doubt(f"the native module {module_name}")
            return False
        return True

    def _follow(self, definition: Any) -> None:
        if isinstance(definition, type):
            self._follow_class(definition)
        elif isinstance(definition, types.FunctionType):
            self._follow_code(definition)
            self._follow_function_variables(definition)
        elif isinstance(definition, types.ModuleType):
            for name in list(vars(definition)):
                if not name.startswith("__") and not isinstance(vars(definition)[name], types.ModuleType):
                    self._follow_variable(vars(definition), name, f"{definition.__name__}.{name}")

    def _follow_class(self, cls: type) -> None:
        if self._watches:
            self.watch.add_class(cls)
        for base in cls.__bases__:
            self._visit(base)
        for name, member in list(vars(cls).items()):
            if _is_cached_method(name, member) and not self.doubt:
                self.doubt = f"the cache of {cls.__name__}.{name} holds results for each instance"
            if name.startswith("__") or name == "_abc_impl":
                if callable(member):
                    self._follow_value(member)
            else:
                self._follow_variable(cls, name, f"{cls.__qualname__}.{name}")

    def _follow_function_variables(self, function: types.FunctionType) -> None:
        label = function.__qualname__
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            if name not in self.watch.shared:
                self._follow_variable(cell, "cell_contents", f"{name} in {label}")
        for name in ("__defaults__", "__kwdefaults__"):
            defaults = getattr(function, name) or ()
            values = defaults.values() if type(defaults) is dict else defaults
            if any(type(value) not in ATOMS for value in values):
                self._follow_variable(function, name, f"a default argument of {label}")
        for name in list(vars(function)):
            self._follow_variable(vars(function), name, f"{label}.{name}")

    def _follow_code(self, function: types.FunctionType) -> None:
        namespace = function.__globals__
        module_name = str(namespace.get("__name__", "__main__"))
        if is_library(module_name):
            return
        self.names |= _names_in(function.__code__)
        for first, *attributes in _references(function.__code__):
            if first == _IMPORT:
                self._follow_import(attributes, namespace)
            elif first in namespace or not hasattr(builtins, first):
                self._follow_dotted_name(namespace, first, attributes, module_name)

    def _follow_import(self, names: list[str], namespace: dict[str, Any]) -> None:
        """An import inside a function. The module becomes a local variable, so any of its names may be used."""
        module_name, *members = names
        relative_name = f"{namespace.get('__package__')}.{module_name}"
        module = sys.modules.get(module_name) or sys.modules.get(relative_name)
        if module is None:
            self.has_unloaded_import = True
            return
        if not members:
            self._visit(module)
        for member in members:
            self._follow_dotted_name(vars(module), member, [], module_name)

    def _follow_dotted_name(
        self, namespace: dict[str, Any], name: str, rest: list[str], module_name: str
    ) -> None:
        value = namespace.get(name)
        self.modules.add(module_name)
        if isinstance(value, type) and issubclass(value, _GENERATOR_CLASSES):
            self.modules.add(module_of(value))
        elif isinstance(value, types.ModuleType) and not rest:
            self.modules.add(value.__name__)
            self.whole_modules.add(value.__name__)
        if isinstance(value, types.ModuleType) and rest:
            self._follow_dotted_name(vars(value), rest[0], rest[1:], value.__name__)
        elif self._should_follow(module_name):
            label = name if module_name == "__main__" else f"{module_name}.{name}"
            self._follow_variable(namespace, name, label)
        elif callable(value):
            self._follow_value(value)

    def _follow_variable(self, holder: Any, name: str, label: str) -> None:
        if self.watch.is_shared(name, label) or (id(holder), name) in self._followed:
            return
        self._followed.add((id(holder), name))
        value = value_in(holder, name)
        if self._watches and not _is_code(value):
            self.watch.add(holder, name, label)
        if value is not ABSENT:
            self._follow_value(value)

    def _follow_value(self, value: Any) -> None:
        def enters(obj: Any) -> bool:
            return not isinstance(obj, types.FunctionType)

        for _, obj in itertools.islice(walk([((), value)], enters), _MAX_OBJECTS):
            # NumPy's own functions, such as `default_rng`, are of a type that `_visit` does not take.
            if is_global_generator(obj) or type(obj).__name__ == "cython_function_or_method":
                self.modules.add("random")
            if isinstance(obj, type | types.FunctionType | types.ModuleType | types.BuiltinFunctionType):
                self._visit(obj)
            elif _hides_state(obj):
                self._note_doubt(f"a {short_name(type(obj))} in a module or class variable")
            else:
                self._visit(type(obj))
            for inner in _functions_inside(obj):
                self._follow_value(inner)


def is_global_generator(obj: Any) -> bool:
    """Whether it is the generator behind `random` or `np.random`, or one of its methods."""
    if type(obj) in (types.MethodType, types.BuiltinMethodType):
        obj = obj.__self__
    return any(obj is generator for generator in GLOBAL_GENERATORS.values())


def _is_code(value: Any) -> bool:
    is_definition = isinstance(
        value, type | types.FunctionType | types.BuiltinFunctionType | types.ModuleType
    )
    is_descriptor = isinstance(
        value, types.MemberDescriptorType | property | classmethod | staticmethod | functools.cached_property
    )
    return is_definition or is_descriptor


def _functions_inside(obj: Any) -> list[Any]:
    """The functions in a property or a decorator, which `walk` does not enter."""
    cls: type = type(obj)
    if issubclass(cls, property):
        return [obj.fget, obj.fset]
    if issubclass(cls, classmethod | staticmethod):
        return [obj.__func__]
    if cls is types.FunctionType or cls.__name__ == "_lru_cache_wrapper":
        return [vars(obj).get("__wrapped__")]
    return []


def _is_cached_method(name: str, member: Any) -> bool:
    # PettingZoo environments usually cache these two. That is harmless, because a copy saves their spaces.
    if name in ("observation_space", "action_space"):
        return False
    function = member.fget if isinstance(member, property) else member
    return type(function).__name__ == "_lru_cache_wrapper"


def _hides_state(obj: Any) -> bool:
    cls: type = type(obj)
    if issubclass(cls, io.IOBase):
        return not obj.closed and obj.readable() and obj is not sys.stdin
    packages = {package_of(cls), package_of(native_base(cls))}
    return not packages.isdisjoint(_STATEFUL_PACKAGES) or cls.__name__ in _STATEFUL_CLASSES


def _module_name(definition: Any) -> str:
    if isinstance(definition, types.ModuleType):
        return definition.__name__
    if isinstance(definition, types.FunctionType):
        return str(definition.__globals__.get("__name__", "__main__"))
    if isinstance(definition, types.BuiltinFunctionType):
        return definition.__module__ or module_of(type(definition.__self__))
    return module_of(definition)


def _is_compiled(module: Any) -> bool:
    file = vars(module).get("__file__") if type(module) is types.ModuleType else None
    return isinstance(file, str) and file.endswith(tuple(EXTENSION_SUFFIXES))


@functools.lru_cache(maxsize=8192)
def _references(code: types.CodeType) -> list[list[str]]:
    """The dotted names that start at a global, such as ["os", "path", "join"], and the imports."""
    references = _own_references(code)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            references += _references(constant)
    return references


def _names_in(code: types.CodeType) -> set[str]:
    nested = [_names_in(constant) for constant in code.co_consts if isinstance(constant, types.CodeType)]
    return set(code.co_names).union(*nested)


def _own_references(code: types.CodeType) -> list[list[str]]:
    """`_references`, without those of nested functions."""
    references = []
    current: list[str] | None = None  # The reference that the next instructions may extend.
    for instruction in dis.get_instructions(code):
        operation, name = instruction.opname, instruction.argval
        if operation in ("LOAD_GLOBAL", "STORE_GLOBAL"):
            current = [name]
            references.append(current)
        elif operation == "IMPORT_NAME":
            current = [_IMPORT, name]
            references.append(current)
        elif current is not None and current[0] == _IMPORT:
            if operation == "IMPORT_FROM":
                current.append(name)
        elif current is not None and operation in _ATTRIBUTE_OPERATIONS:
            current.append(name)
        elif operation not in _SKIPPED_OPERATIONS:
            current = None
    return references
