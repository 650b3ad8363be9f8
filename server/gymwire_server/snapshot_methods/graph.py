"""Pickles a graph of objects by their raw attributes, and refuses whatever hides state.

A class's own pickling hooks are bypassed: they are free to drop state, and `EzPickle` drops it all.
Objects that a restore keeps in place are *anchors*, which are written as keys.
"""

import collections
import enum
import importlib
import logging
import marshal
import pickle
import random
import sys
import types
from collections.abc import Callable, Container
from contextvars import ContextVar
from functools import cached_property
from typing import IO, Any

import numpy as np

from gymwire_server.snapshot_methods.arrays import REBUILDERS, Array, Reduction, reduce_array
from gymwire_server.snapshot_methods.base import StateError
from gymwire_server.snapshot_methods.canvases import reduce_canvas
from gymwire_server.snapshot_methods.classes import (
    ancestry,
    full_name,
    has_finalizer,
    module_of,
    native_base,
    per_class,
    read_attributes,
    slots_of,
    write_attributes,
)
from gymwire_server.snapshot_methods.definitions import (
    Catalogue,
    Key,
    catalogue_for,
    global_names,
    is_importable,
)
from gymwire_server.snapshot_methods.drawing import is_canvas_class
from gymwire_server.snapshot_methods.graph_digest import Digests, graph_digest
from gymwire_server.snapshot_methods.opaque import Opaque, OpaqueWriter
from gymwire_server.snapshot_methods.plain import BIT_GENERATORS, NO_SEED
from gymwire_server.snapshot_methods.rebasing import KINDS_OF_KEYS, active_rebasing

# Native types whose own pickling is known to be complete.
_TRANSPARENT_NAMES_BY_MODULE = {
    "builtins": "int float complex str bytes bytearray tuple list dict set frozenset range slice "
    "ellipsis NotImplementedType range_iterator list_iterator tuple_iterator "
    "method_descriptor wrapper_descriptor",
    "array": "array",
    "collections": "deque OrderedDict defaultdict",
    "datetime": "date time datetime timedelta timezone",
    "decimal": "Decimal",
    "functools": "partial",
    "operator": "attrgetter itemgetter methodcaller",
    "re": "Pattern",
    "types": "SimpleNamespace GenericAlias",
    "numpy": "ufunc",
    "pygame.rect": "Rect FRect",
    "pygame.math": "Vector2 Vector3",
    "pygame.color": "Color",
}
_TRANSPARENT_TYPES = frozenset(
    f"{module}.{name}" for module, names in _TRANSPARENT_NAMES_BY_MODULE.items() for name in names.split()
)
_NUMPY_VALUES = (np.generic, np.dtype, np.random.SeedSequence)
_NUMPY_BIT_GENERATORS = frozenset(BIT_GENERATORS.values())
_STATE_HOOKS = frozenset({"__reduce__", "__reduce_ex__", "__getstate__", "__setstate__"})
_PICKLING_HOOKS = _STATE_HOOKS | {"__getnewargs__", "__getnewargs_ex__", "__new__", "__getattr__"}
GLOBAL_GENERATORS: dict[str, Any] = {
    "random": vars(random)["_inst"],
    "numpy": vars(np.random.mtrand)["_rand"],
}
_GLOBAL_GENERATOR_NAMES = {id(generator): name for name, generator in GLOBAL_GENERATORS.items()}


class HandleError(Exception):
    """The graph holds an object whose state cannot be read, such as a handle to a native resource."""

    def __init__(self, handle_type: type) -> None:
        self.handle_type = handle_type


class Writer(pickle.Pickler):
    """Pickles one graph.

    Args:
        layers: The environment's layers, whose code defines the classes that cannot be imported.
        anchors: The key of each anchor, by the object's id.
        reduce_borrowed: Says how to rebuild an array that is a view of a native object, or returns None.

    Attributes:
        watched: The ids of some objects, other than plain containers.
        has_met_watched: The graph holds one of those.
    """

    def __init__(
        self,
        layers: list[Any],
        anchors: dict[int, Any],
        reduce_borrowed: Callable[[Array], Reduction | None],
    ) -> None:
        self._file = OpaqueWriter()
        super().__init__(self._file, protocol=5)
        self._layers = layers
        self._anchors = anchors
        self._reduce_borrowed = reduce_borrowed
        self.watched: Container[int] = ()
        self.has_met_watched = False

    def write(self, graph: Any, prefix: bytes = b"") -> Opaque:
        self._file.write(prefix)
        self.dump(graph)
        return self._file.finish()

    def digest(self, graph: Any) -> Digests | None:
        """Is the same for equal graphs, as their pickles need not be. None for a graph of very many objects."""
        has_keys = "persistent_id" in vars(type(self))
        return graph_digest(graph, self.reducer_override, self.persistent_id if has_keys else None)

    @cached_property
    def _catalogue(self) -> Catalogue:
        return catalogue_for(self._layers)

    def reducer_override(self, obj: Any) -> Any:
        key = self._anchors.get(id(obj))
        if key is not None:
            return _anchor, (key,)
        if id(obj) in _OWN_FUNCTIONS:
            return NotImplemented
        if id(obj) in self.watched:
            self.has_met_watched = True
        return _reducer_for(type(obj))(self, obj)

    def _natively(self, obj: Any) -> Any:
        """Leave `obj` to pickle's usual handling."""
        return NotImplemented

    def _refuse(self, obj: Any) -> Any:
        raise HandleError(type(obj))

    def _array(self, array: Array) -> Any:
        borrowed = self._reduce_borrowed(array) if array.base is not None else None
        return borrowed or reduce_array(array) or self._refuse(array)

    def _canvas(self, canvas: Any) -> Any:
        return reduce_canvas(canvas) or self._refuse(canvas)

    def _generator(self, generator: Any) -> Any:
        name = _GLOBAL_GENERATOR_NAMES.get(id(generator))
        if name is not None:
            return _global_generator, (name,)
        if type(generator) in (random.Random, np.random.RandomState, np.random.Generator):
            return NotImplemented
        return self._refuse(generator)

    def _bit_generator(self, bits: np.random.BitGenerator) -> Any:
        if type(bits) not in _NUMPY_BIT_GENERATORS:
            return NotImplemented
        return _blank_bit_generator, (type(bits),), bits.__getstate__()

    def _class(self, cls: type) -> Any:
        if is_importable(cls) or cls.__module__ == "builtins":
            return NotImplemented
        return self._catalogued(cls)

    def _catalogued(self, obj: Any) -> Any:
        key = self._catalogue.keys.get(id(obj))
        if key is None:
            raise HandleError(obj if isinstance(obj, type) else type(obj))
        return _definition, (key,)

    def _function(self, function: types.FunctionType) -> Any:
        if is_importable(function):
            return NotImplemented
        is_lambda_or_local = "<" in function.__qualname__
        if not is_lambda_or_local and id(function) in self._catalogue.keys:
            return self._catalogued(function)
        # The function is saved as bytecode. `home` says where the target finds its globals: in a module,
        # or in a catalogued function. With no home, the globals that it uses are saved with it.
        namespace = function.__globals__
        module = sys.modules.get(namespace.get("__name__", ""))
        home: Any = None
        if module is not None and vars(module) is namespace and module.__name__ != "__main__":
            home = module
        else:
            home = self._catalogue.namespace_keys.get(id(namespace))
        carried = {name: namespace[name] for name in global_names(function)} if home is None else {}
        details = {name: getattr(function, name) for name in _FUNCTION_DETAILS}
        arguments = (marshal.dumps(function.__code__), home, function.__closure__)
        return _new_function, arguments, (carried, details), None, None, _fill_function

    def _cell(self, cell: types.CellType) -> Any:
        try:
            return _new_cell, (), (cell.cell_contents,), None, None, _fill_cell
        except ValueError:  # The variable is not bound yet.
            return _new_cell, ()

    def _method(self, method: types.MethodType) -> Any:
        if getattr(type(method.__self__), method.__name__, None) is method.__func__:
            return getattr, (method.__self__, method.__name__)
        return _bind, (method.__func__, method.__self__)

    def _module(self, module: types.ModuleType) -> Any:
        if sys.modules.get(module.__name__) is not module:
            return self._refuse(module)
        return importlib.import_module, (module.__name__,)

    def _named_callable(self, function: Any) -> Any:
        named = hasattr(function, "__qualname__") and is_importable(function)
        return NotImplemented if named else self._refuse(function)

    def _instance(self, obj: Any) -> Any:
        cls: type = type(obj)
        constants = _constants_of(cls)
        if constants is None:
            if id(obj) in self._catalogue.keys:
                return self._catalogued(obj)
        elif id(obj) in constants:
            _, owner, name = constants[id(obj)]
            return getattr, (owner, name)
        if _pickles_plainly(cls):
            return NotImplemented
        return _new_instance, (cls,), read_attributes(obj), None, None, write_attributes

    def _container(self, obj: Any) -> Any:
        """A Python subclass of a transparent type, such as a named tuple."""
        cls: type = type(obj)
        written_in_python = cls.__mro__[: cls.__mro__.index(native_base(cls))]
        hooks = {name for base in written_in_python for name in vars(base)} & _STATE_HOOKS
        # Its own hooks could drop state. Counter's are known not to.
        if hooks and cls is not collections.Counter:
            return self._refuse(obj)
        return NotImplemented


class SharingWriter(Writer):
    """Also finds anchors that are plain lists and dicts, for which pickle never calls `reducer_override`."""

    def persistent_id(self, obj: Any) -> Any:
        return self._anchors.get(id(obj))


class RebasingWriter(Writer):
    """Also writes the paths that lead into the folders of the active `Rebasing` as keys."""

    @cached_property
    def _key_for(self) -> Callable[[Any], Any]:
        rebasing = active_rebasing.get()
        assert rebasing is not None
        return rebasing.key_for

    def persistent_id(self, obj: Any) -> Any:
        return self._key_for(obj) or self._anchors.get(id(obj))


_FUNCTION_DETAILS = ("__name__", "__qualname__", "__module__", "__defaults__", "__kwdefaults__", "__dict__")
_REDUCERS: list[tuple[Any, Callable[[Writer, Any], Any]]] = [
    (type, Writer._class),
    (types.FunctionType, Writer._function),
    (types.CellType, Writer._cell),
    (types.MethodType, Writer._method),
    (types.ModuleType, Writer._module),
    ((random.Random, np.random.RandomState, np.random.Generator), Writer._generator),
    (np.random.BitGenerator, Writer._bit_generator),
    ((*_NUMPY_VALUES, enum.Enum, logging.Logger, types.BuiltinFunctionType), Writer._natively),
]


@per_class
def _reducer_for(cls: type) -> Callable[[Writer, Any], Any]:
    if cls is np.ndarray:
        return Writer._array
    if cls is object:
        return Writer._catalogued  # A sentinel: a copy would not be the same object.
    for bases, reducer in _REDUCERS:
        if issubclass(cls, bases):
            return reducer
    if is_canvas_class(cls):
        return Writer._canvas
    # A finalizer releases something that the object owns, and a copy would release it a second time.
    if has_finalizer(cls):
        return Writer._refuse
    base = native_base(cls)
    if "pathlib.PurePath" in ancestry(cls) or module_of(cls) == "typing":
        return Writer._natively
    if base is object:
        return Writer._instance
    if full_name(base) in _TRANSPARENT_TYPES:
        return Writer._natively if base is cls else Writer._container
    return Writer._named_callable


def is_transparent(cls: type) -> bool:
    """Whether a copy can see all that an instance of `cls` holds, with no help from an adapter."""
    return _reducer_for(cls) not in (Writer._refuse, Writer._named_callable)


@per_class
def _pickles_plainly(cls: type) -> bool:
    """Whether pickle's default handling of `cls` saves exactly its `__dict__`, with no code of its own."""
    hooks = {name for base in cls.__mro__[:-1] for name in vars(base)}.intersection(_PICKLING_HOOKS)
    return not hooks and not slots_of(cls)


@per_class
def _constants_of(cls: type) -> dict[int, tuple[Any, Any, str]] | None:
    """The instances that `cls` or its module defines, which code may compare by identity."""
    if not is_importable(cls):
        return None
    return {
        id(value): (value, owner, name)  # Holding the value keeps its id from being reused.
        for owner in (sys.modules[cls.__module__], cls)
        for name, value in vars(owner).items()
        if type(value) is cls
    }


_FORMER_PACKAGE = "gymwire_server.state."
_reading: ContextVar[tuple[list[Any], Callable[[Any], Any]]] = ContextVar("reading")


class _Reader(pickle.Unpickler):
    def persistent_load(self, key: Any) -> Any:
        if key[0] in KINDS_OF_KEYS and (rebasing := active_rebasing.get()) is not None:
            return rebasing.resolve(key)
        return _anchor(key)

    def find_class(self, module: str, name: str) -> Any:
        if (function := _OWN_FUNCTIONS_BY_NAME.get((module, name))) is not None:
            return function
        # Snapshots from the first release refer to this package by its former name.
        if module.startswith(_FORMER_PACKAGE):
            module = f"{__package__}.{module.removeprefix(_FORMER_PACKAGE)}"
        return super().find_class(module, name)


def read(pickled: IO[bytes], layers: list[Any], resolve: Callable[[Any], Any]) -> Any:
    """Rebuild a graph for the target `layers`; `resolve` gives the object for an anchor's key."""
    token = _reading.set((layers, resolve))
    try:
        return _Reader(pickled).load()
    finally:
        _reading.reset(token)


# Stored snapshots name the functions below: renaming one changes the format.


def _anchor(key: Any) -> Any:
    return _reading.get()[1](key)


def _definition(key: Key) -> Any:
    catalogue = catalogue_for(_reading.get()[0])
    if key not in catalogue.by_key:
        raise StateError(f"The snapshot needs `{key[0]}`, which this environment's code does not define.")
    return catalogue.by_key[key]


def _global_generator(name: str) -> Any:
    return GLOBAL_GENERATORS[name]


def _blank_bit_generator(cls: Any) -> Any:
    return cls(NO_SEED)


def _new_instance(cls: type) -> Any:
    return object.__new__(cls)


def _new_function(code: bytes, home: Any, cells: tuple[types.CellType, ...] | None) -> types.FunctionType:
    if isinstance(home, types.ModuleType):
        namespace = vars(home)
    elif home is None:
        namespace = {"__builtins__": __builtins__}
    else:
        namespace = _definition(home).__globals__
    return types.FunctionType(marshal.loads(code), namespace, closure=cells)


def _fill_function(function: types.FunctionType, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
    carried, details = state
    function.__globals__.update(carried)
    for name, value in details.items():
        setattr(function, name, value)


def _new_cell() -> types.CellType:
    return types.CellType()


def _fill_cell(cell: types.CellType, state: tuple[Any]) -> None:
    (cell.cell_contents,) = state


def _bind(function: Any, owner: Any) -> types.MethodType:
    return types.MethodType(function, owner)


# Nearly every pickle names these, and they need no import, nor a check that they can be imported.
_OWN_FUNCTIONS_BY_NAME = {
    (function.__module__, function.__name__): function
    for function in (_anchor, _blank_bit_generator, _new_instance, write_attributes, *REBUILDERS)
}
_OWN_FUNCTIONS = frozenset(map(id, _OWN_FUNCTIONS_BY_NAME.values()))
