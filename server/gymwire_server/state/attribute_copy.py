"""Copies the attributes of an environment's layers, with adapters for their native parts."""

import sys
from functools import cached_property
from typing import Any, NamedTuple

from gymwire_server.state import graph
from gymwire_server.state.adapters import Adapter, adapter_for, call_hook
from gymwire_server.state.arrays import Array, Reduction, address_of, reduce_view
from gymwire_server.state.base import Commit, MethodName, State, StateError, UncopyableError, refusing
from gymwire_server.state.classes import (
    full_name,
    native_base,
    package_of,
    read_attributes,
    short_name,
    write_attributes,
)
from gymwire_server.state.drawing import drawing_companions, handle_names, open_canvas
from gymwire_server.state.layers import (
    CHECKER,
    CHECKS_DONE,
    CONSTRUCTION_RECORDS,
    all_layers,
    is_display_wrapper,
    linked_layers,
    spaces_of,
)

# Lambdas travel as bytecode, which only the same version of Python can run.
_HEADER = b"gymwire copy 1, %s\n" % str(sys.implementation.cache_tag).encode()


class _Copied(NamedTuple):
    layer: Any
    adapter: Adapter | None
    never_copied: frozenset[str]


class Layers:
    """The layers of one environment, as a source or a target of a copy."""

    def __init__(self, env: Any, outside: Any = None) -> None:
        """Copy only the layers around `outside`, if it is given."""
        self._linked = linked_layers(env)
        self._displays: list[Any] = []
        self._all: list[Any] = []
        self._copied: list[_Copied] = []
        self._draws = inside = False
        for layer, links in self._linked:
            self._draws |= vars(layer).get("render_mode") is not None
            inside |= layer is outside
            if is_display_wrapper(layer):
                self._displays.append(layer)
                continue
            self._all.append(layer)
            if not inside:
                adapter = adapter_for(type(layer))
                self._copied.append(_Copied(layer, adapter, _never_copied(layer, links, adapter)))
        self._signature = " > ".join([type(layer).__name__ for layer in self._all]).encode() + b"\n"

    def are_of(self, env: Any) -> bool:
        """Whether these are still the layers of `env`, which may have replaced one since."""
        for layer, links in self._linked:
            own = vars(layer)
            if "envs" in own or "aec_env" in own or own.get("env") is not links.get("env", [None])[0]:
                return False
        return self._linked[0][0] is env

    def dump(self, extra: Any = None) -> bytes:
        """Serialise the layers, and `extra` along with them."""
        anchors: dict[int, Any] = {id(layer): ("layer", index) for index, layer in enumerate(self._all)}
        records, spaces = [], []
        for index, (layer, adapter, never_copied) in enumerate(self._copied):
            if adapter is None and native_base(type(layer)) is not object:
                raise UncopyableError(f"extends the native class {short_name(native_base(type(layer)))}")
            attributes = read_attributes(layer)
            handles = handle_names(layer)
            for name in adapter.attributes if adapter else ():
                if attributes.get(name) is not None:
                    anchors[id(attributes[name])] = ("attribute", index, name)
            for name in attributes.keys() & (never_copied | handles if handles else never_copied):
                del attributes[name]
            if "checked_step" in attributes and full_name(type(layer)) == CHECKER:
                attributes.update(CHECKS_DONE, _previous_data=None)
            saved = adapter.capture(layer) if adapter else None
            records.append((attributes, handles, vars(layer).get("render_mode"), saved))
        for index, layer in enumerate(self._all):
            for path, space in spaces_of(layer):
                if id(space) not in anchors:
                    anchors[id(space)] = ("space", index, path, type(space))
                    spaces.append((space, read_attributes(space)))
        frames = [vars(display).get("frame_list") for display in self._displays]
        try:
            pickled = self._writer(anchors).write((records, spaces, frames, extra))
        except graph.HandleError as error:
            holders = [record[0] for record in records] + [{"a space": spaces, "its settings": extra}]
            raise UncopyableError(self._explain(error, holders, anchors)) from None
        except RecursionError:
            raise UncopyableError("holds objects that are nested too deeply") from None
        return b"".join((_HEADER, self._signature, pickled))

    def stage(self, opaque: bytes) -> tuple[Commit, Any]:
        """Return the call that makes the layers as they were at `dump`, and its `extra`."""
        prefix = _HEADER + self._signature
        if not opaque.startswith(prefix):
            theirs = "; ".join(opaque[:4096].decode(errors="replace").split("\n")[:2])
            ours = "; ".join(prefix.decode().split("\n")[:2])
            raise StateError(
                f"The snapshot is for [{theirs[:400]}], and this is [{ours}]. "
                "Restore it with the same environment, wrappers and version of Python."
            )
        pickled = memoryview(opaque)[len(prefix) :]
        records, spaces, frames, extra = graph.read(pickled, self._all, _Resolver(self._all, self._spaces))
        pairs = list(zip(self._copied, records, strict=True))
        native_commits = [
            adapter.stage(layer, record[-1]) for (layer, adapter, _), record in pairs if adapter is not None
        ]

        def commit() -> None:
            for (layer, _, kept), (attributes, handles, render_mode, _) in pairs:
                if self._draws or handles or render_mode is not None:
                    open_canvas(layer)
                    kept |= _means_of_drawing(layer, attributes, handles, render_mode)  # noqa: PLW2901
                own = vars(layer)
                for name in kept.intersection(attributes):
                    del attributes[name]
                for name in kept.intersection(own):
                    attributes[name] = own[name]
                write_attributes(layer, attributes)
            for space, attributes in spaces:
                write_attributes(space, attributes)
            for native_commit in native_commits:
                native_commit()
            for display in self._displays:
                if "frame_list" in vars(display):
                    display.frame_list = next((found for found in frames if found is not None), [])

        return commit, extra

    @cached_property
    def _spaces(self) -> dict[Any, Any]:
        return {
            (index, path): space for index, layer in enumerate(self._all) for path, space in spaces_of(layer)
        }

    def _writer(self, anchors: dict[int, Any]) -> graph.Writer:
        return graph.Writer(self._all, anchors, self._reduce_borrowed)

    def _reduce_borrowed(self, array: Array) -> Reduction | None:
        for layer, _, _ in self._copied:
            lender = call_hook(layer, "lender", array)
            if lender is not None:
                holder = getattr(layer, lender[0])
                rebuild, arguments = reduce_view(array, None, address_of(getattr(holder, lender[1])))
                return _borrow, (holder, lender[1], rebuild, arguments[1:])
        return None

    def _explain(
        self, error: graph.HandleError, holders: list[dict[str, Any]], anchors: dict[int, Any]
    ) -> str:
        """Find the attribute at fault, by writing them one at a time."""
        faults = []
        for name, value in (item for holder in holders for item in holder.items()):
            try:
                self._writer(anchors).write(value)
            except graph.HandleError as fault:
                shown = _library_object(value, fault.handle_type)
                # A canvas is seldom the deeper cause.
                faults.append((package_of(shown) == "pygame", f"holds a {short_name(shown)} in `{name}`"))
        fallback = (True, f"holds a {short_name(error.handle_type)}")
        return min(faults, key=lambda fault: fault[0], default=fallback)[1]


def _library_object(value: Any, handle_type: type) -> type:
    """The class to blame for a handle: a bare pointer says less than the object around it."""
    if handle_type.__name__ != "SwigPyObject" and package_of(handle_type) != "_cffi_backend":
        return handle_type
    while type(value) in (list, tuple) and value:
        value = value[0]
    return handle_type if package_of(type(value)) == "builtins" else type(value)


def _borrow(holder: Any, field: str, rebuild: Any, arguments: tuple[Any, ...]) -> Any:
    return rebuild(getattr(holder, field), *arguments)


def _never_copied(layer: Any, links: dict[str, Any], adapter: Adapter | None) -> frozenset[str]:
    names = CONSTRUCTION_RECORDS.union(links, adapter.attributes if adapter else ())
    # An environment may use this name for something of its own.
    if type(vars(layer).get("spec")).__name__ not in ("EnvSpec", "NoneType"):
        names -= {"spec"}
    return names


def _means_of_drawing(layer: Any, incoming: dict[str, Any], handles: set[str], render_mode: Any) -> set[str]:
    """The attributes that stay as `layer` has them, so that it can go on drawing."""
    own_handles = handle_names(layer)
    kept = own_handles | handles
    if own_handles != handles or vars(layer).get("render_mode") != render_mode:
        kept |= drawing_companions(layer, incoming)
    return kept


class _Resolver:
    """Finds the target's object for each anchor of the source."""

    def __init__(self, layers: list[Any], spaces: dict[Any, Any]) -> None:
        self._layers, self._spaces = layers, spaces
        self._claimed: set[int] = set()

    def __call__(self, key: tuple[Any, ...]) -> Any:
        kind, index, *rest = key
        if kind == "layer":
            return self._layers[index]
        if kind == "attribute":
            return vars(self._layers[index])[rest[0]]
        # Spaces are refilled in place, because callers and caches hold on to them.
        path, cls = rest
        space = self._spaces.get((index, path))
        if type(space) is not cls or id(space) in self._claimed:
            return object.__new__(cls)
        self._claimed.add(id(space))
        return space


class AttributeCopy:
    """The "copy" and "adapter" methods, which differ only in whether some layer has an adapter."""

    def __init__(self, name: MethodName, reason: str) -> None:
        self.name = name
        self.reason = reason

    def attach(self, env: Any) -> None:
        for layer in all_layers(env):
            call_hook(layer, "attach")

    def capture(self, env: Any) -> State:
        with refusing("capture the environment"):
            return State(opaque=Layers(env).dump())

    def stage(self, env: Any, state: State) -> Commit:
        if state.opaque is None:
            raise StateError(f"The snapshot has no payload for the {self.name} method.")
        with refusing("load the snapshot"):
            if not (isinstance(state.staged, Layers) and state.staged.are_of(env)):
                state.staged = Layers(env)
            return state.staged.stage(state.opaque)[0]
