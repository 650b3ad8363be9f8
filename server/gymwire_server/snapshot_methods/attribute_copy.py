"""Copies the attributes of an environment's layers, with adapters for their native parts."""

import sys
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from gymwire_server.snapshot_methods import graph
from gymwire_server.snapshot_methods.adapters import Adapter, adapter_for, call_hook
from gymwire_server.snapshot_methods.arrays import Array, Reduction, address_of, reduce_view
from gymwire_server.snapshot_methods.base import (
    Commit,
    MethodName,
    State,
    StateError,
    UncopyableError,
    refusing,
)
from gymwire_server.snapshot_methods.classes import (
    full_name,
    native_base,
    package_of,
    read_attributes,
    short_name,
    write_attributes,
)
from gymwire_server.snapshot_methods.declarations import shared_names
from gymwire_server.snapshot_methods.drawing import handle_names, names_kept_for_drawing, prepare_to_draw
from gymwire_server.snapshot_methods.layers import (
    CHECKER,
    CHECKS_DONE,
    CONSTRUCTION_RECORDS,
    all_layers,
    is_display_wrapper,
    linked_layers,
    spaces_of,
)
from gymwire_server.snapshot_methods.mujoco_search import find_mujoco, fixed_parts
from gymwire_server.snapshot_methods.objects import ATOMS, Path

if TYPE_CHECKING:
    from gymwire_server.snapshot_methods.mujoco_adapter import MujocoAdapter

# Lambdas travel as bytecode, which only the same version of Python can run.
_HEADER = b"gymwire copy 1, %s\n" % str(sys.implementation.cache_tag).encode()


class _Copied(NamedTuple):
    layer: Any
    adapter: Adapter | None
    in_place: frozenset[str]
    """Attributes whose objects stay with their instance, and which others may refer to."""
    never_copied: frozenset[str]


class Layers:
    """The layers of one environment, as a source or a target of a copy.

    Args:
        outside: Copy only the layers around this one.
        mujoco: Saves the MuJoCo models and data that the layers lead to.
    """

    def __init__(self, env: Any, outside: Any = None, mujoco: "MujocoAdapter | None" = None) -> None:
        self._linked = linked_layers(env)
        self._whole = outside is None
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
                self._copied.append(_plan_copy(layer, links))
        self._mujoco = mujoco
        self._natives: list[Any] = []
        if mujoco is not None:
            self._natives, holders = find_mujoco(self._all, self.attributes())
            self._all += holders
            self._copied += [_plan_copy(holder, {}) for holder in holders]
        self._signature = " > ".join([type(layer).__name__ for layer in self._all]).encode() + b"\n"

    @property
    def objects(self) -> list[Any]:
        """The objects that a restore refills in place."""
        return self._all

    def attributes(self) -> Iterator[tuple[Path, Any]]:
        """The attributes that a copy takes, each with its layer's index and its name."""
        for index, copied in enumerate(self._copied):
            left_out = copied.never_copied | handle_names(copied.layer)
            for name, value in sorted(read_attributes(copied.layer).items()):
                if name not in left_out:
                    yield (index, name), value

    def are_of(self, env: Any) -> bool:
        """Whether these are still the layers of `env`, which may have replaced one since."""
        for layer, links in self._linked:
            own = vars(layer)
            if "envs" in own or "aec_env" in own or own.get("env") is not links.get("env", [None])[0]:
                return False
        # It may have replaced a MuJoCo model too, which only a new search would show.
        return self._linked[0][0] is env and self._mujoco is None

    def dump(self, extra: Any = None) -> bytes:
        """Serialise the layers, and `extra` along with them."""
        anchors: dict[int, Any] = {id(layer): ("layer", index) for index, layer in enumerate(self._all)}
        anchors |= {id(native): ("mujoco", index) for index, native in enumerate(self._natives)}
        records, spaces = [], []
        for index, (layer, adapter, in_place, never_copied) in enumerate(self._copied):
            if adapter is None and native_base(type(layer)) is not object:
                raise UncopyableError(f"extends the native class {short_name(native_base(type(layer)))}")
            attributes = read_attributes(layer)
            handles = handle_names(layer)
            for name in in_place:
                if type(attributes.get(name)) not in ATOMS:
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
        content = [records, spaces, frames, extra]
        if self._mujoco is not None:
            content.append(self._mujoco.capture(self._natives))
        try:
            pickled = self._writer(anchors).write(tuple(content))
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
        resolver = _Resolver(self._all, self._spaces, self._natives)
        records, spaces, frames, extra, *mujoco_state = graph.read(pickled, self._all, resolver)
        pairs = list(zip(self._copied, records, strict=True))
        native_commits = self._stage_natives(records, mujoco_state)

        def commit() -> None:
            if self._draws and self._whole:
                for (layer, *_), (_, handles, render_mode, _) in pairs:
                    prepare_to_draw(layer, handles, render_mode)
            for (layer, _, _, never_copied), (attributes, handles, render_mode, _) in pairs:
                kept = never_copied
                if self._draws or handles or render_mode is not None:
                    kept |= names_kept_for_drawing(layer, attributes, handles, render_mode)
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

    def _stage_natives(self, records: list[Any], mujoco_state: list[Any]) -> list[Commit]:
        commits = []
        if mujoco_state:
            if self._mujoco is None:
                raise StateError(
                    "The snapshot holds a MuJoCo model, and this environment was built with none."
                )
            commits.append(self._mujoco.stage(self._natives, *mujoco_state))
        for (layer, adapter, *_), (attributes, *_, saved) in zip(self._copied, records, strict=True):
            if adapter is not None:
                commits.append(adapter.stage(layer, saved))
            elif saved is not None and self._mujoco is not None:
                commits.append(self._mujoco.stage_pickled_data(layer.model, layer.data, saved))
                attributes.update(model=layer.model, data=layer.data)
            elif saved is not None:
                raise StateError(
                    f"The snapshot needs an adapter for {type(layer).__name__}, and none is here."
                )
        return commits

    @cached_property
    def _spaces(self) -> dict[Any, Any]:
        return {
            (index, path): space for index, layer in enumerate(self._all) for path, space in spaces_of(layer)
        }

    def _writer(self, anchors: dict[int, Any]) -> graph.Writer:
        shares = any(shared_names(type(layer)) for layer in self._all)
        writer = graph.SharingWriter if shares else graph.Writer
        return writer(self._all, anchors, self._reduce_borrowed)

    def _reduce_borrowed(self, array: Array) -> Reduction | None:
        if (lender := self._lender(array)) is None:
            return None
        holder, field = lender
        rebuild, arguments = reduce_view(array, None, address_of(getattr(holder, field)))
        return _borrow, (holder, field, rebuild, arguments[1:])

    def _lender(self, array: Array) -> tuple[Any, str] | None:
        for layer, *_ in self._copied:
            if (lender := call_hook(layer, "lender", array)) is not None:
                return getattr(layer, lender[0]), lender[1]
        return None if self._mujoco is None else self._mujoco.lender(self._natives, array)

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


def _plan_copy(layer: Any, links: dict[str, Any]) -> _Copied:
    cls: type = type(layer)
    adapter = adapter_for(cls)
    in_place = shared_names(cls).union(fixed_parts(cls), adapter.attributes if adapter else ())
    never_copied = CONSTRUCTION_RECORDS.union(links, in_place)
    # An environment may use this name for something of its own.
    if type(vars(layer).get("spec")).__name__ not in ("EnvSpec", "NoneType"):
        never_copied -= {"spec"}
    return _Copied(layer, adapter, in_place, never_copied)


class _Resolver:
    """Finds the target's object for each anchor of the source."""

    def __init__(self, layers: list[Any], spaces: dict[Any, Any], natives: list[Any]) -> None:
        self._layers, self._spaces, self._natives = layers, spaces, natives
        self._claimed: set[int] = set()

    def __call__(self, key: tuple[Any, ...]) -> Any:
        kind, index, *rest = key
        if kind == "layer":
            return self._layers[index]
        if kind == "mujoco":
            return self._natives[index]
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
    """The "copy" and "adapter" methods, which differ only in whether an adapter saves some part."""

    def __init__(self, env: Any) -> None:
        """`env` is a new instance."""
        self.name: MethodName = "copy"
        self.reason = "its attributes are copied"
        self._mujoco = None
        layers = Layers(env)
        if natives := find_mujoco(layers.objects, layers.attributes()).natives:
            from gymwire_server.snapshot_methods.mujoco_adapter import MujocoAdapter

            self._mujoco = MujocoAdapter(natives)
            self.name, self.reason = "adapter", "its MuJoCo model and data are saved, and the rest is copied"
        for layer in layers.objects:
            if (adapter := adapter_for(type(layer))) is not None:
                self.name, self.reason = "adapter", f"{type(adapter).__name__} saves {type(layer).__name__}"

    def layers(self, env: Any) -> Layers:
        return Layers(env, mujoco=self._mujoco)

    def attach(self, env: Any) -> None:
        for layer in all_layers(env):
            call_hook(layer, "attach")

    def capture(self, env: Any) -> State:
        with refusing("capture the environment"):
            return State(opaque=self.layers(env).dump())

    def stage(self, env: Any, state: State) -> Commit:
        if state.opaque is None:
            raise StateError(f"The snapshot has no payload for the {self.name} method.")
        with refusing("load the snapshot"):
            if not (isinstance(state.staged, Layers) and state.staged.are_of(env)):
                state.staged = self.layers(env)
            return state.staged.stage(state.opaque)[0]
