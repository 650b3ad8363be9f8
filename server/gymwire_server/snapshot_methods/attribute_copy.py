"""Copies the attributes of an environment's layers, with adapters for their native parts."""

import io
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from gymwire.wire.tensors import decompress
from gymwire_server.snapshot_methods import graph
from gymwire_server.snapshot_methods.adapters import Adapter, adapter_for, call_hook
from gymwire_server.snapshot_methods.arrays import Array, Reduction, address_of, reduce_view
from gymwire_server.snapshot_methods.base import (
    Commit,
    State,
    StateError,
    UncopyableError,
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
from gymwire_server.snapshot_methods.fixed_spaces import (
    FixedSpaces,
    PickledSpaces,
    Reuse,
    SpaceCache,
    with_attributes,
)
from gymwire_server.snapshot_methods.graph_digest import Digests
from gymwire_server.snapshot_methods.layers import (
    CHECKER,
    CHECKS_DONE,
    CONSTRUCTION_RECORDS,
    is_display_wrapper,
    linked_layers,
    spaces_of,
)
from gymwire_server.snapshot_methods.mujoco_search import find_mujoco, fixed_parts
from gymwire_server.snapshot_methods.objects import ATOMS, Path
from gymwire_server.snapshot_methods.opaque import Opaque, open_opaque
from gymwire_server.snapshot_methods.rebasing import active_rebasing

if TYPE_CHECKING:
    from gymwire_server.snapshot_methods.mujoco_adapter import MujocoAdapter

# Lambdas travel as bytecode, which only the same version of Python can run.
_HEADER = b"gymwire copy 1, %s\n" % str(sys.implementation.cache_tag).encode()


class _CopyPlan(NamedTuple):
    """How one layer is copied."""

    layer: Any
    adapter: Adapter | None
    in_place: frozenset[str]
    """Attributes whose objects a restore keeps. References to those objects are saved as anchors."""
    never_copied: frozenset[str]


class Layers:
    """The layers of one environment, as a source or a target of a copy.

    Args:
        env: The environment, with its wrappers.
        outside: Copy only the layers around this one.
        mujoco: Saves the MuJoCo models and data that the layers lead to.
        reuse: Only layers that are kept for many copies gain from remembering their spaces.
    """

    def __init__(
        self, env: Any, outside: Any = None, mujoco: "MujocoAdapter | None" = None, reuse: Reuse = Reuse.NONE
    ) -> None:
        self._linked = linked_layers(env)
        self._is_whole_env = outside is None
        self._displays: list[Any] = []
        self._all: list[Any] = []
        self._plans: list[_CopyPlan] = []
        self._has_render_mode = False
        inside = False
        for layer, links in self._linked:
            if vars(layer).get("render_mode") is not None:
                self._has_render_mode = True
            if layer is outside:
                inside = True
            if is_display_wrapper(layer):
                self._displays.append(layer)
                continue
            self._all.append(layer)
            if not inside:
                self._plans.append(_plan_copy(layer, links))
        self._mujoco = mujoco
        self._natives: list[Any] = []
        self._has_holders = False
        self._built_as = self._how_built()
        self._space_cache = SpaceCache(reuse)
        if mujoco is not None:
            self._natives, holders = find_mujoco(self._all, self.attributes())
            self._all += holders
            self._has_holders = bool(holders)
            self._plans += [_plan_copy(holder, {}) for holder in holders]
        self._signature = " > ".join([type(layer).__name__ for layer in self._all]).encode() + b"\n"

    @property
    def objects(self) -> list[Any]:
        """The objects that a restore refills in place."""
        return self._all

    def attributes(self) -> Iterator[tuple[Path, Any]]:
        """The attributes that a copy takes, each with its layer's index and its name."""
        for index, plan in enumerate(self._plans):
            left_out = plan.never_copied | handle_names(plan.layer)
            for name, value in sorted(read_attributes(plan.layer).items()):
                if name not in left_out:
                    yield (index, name), value

    def still_match(self, env: Any) -> bool:
        """Whether these are still the layers of `env`, which may have replaced one since."""
        for layer, links in self._linked:
            attributes = vars(layer)
            # Only a plain chain of wrappers is cheap to verify.
            if "envs" in attributes or "aec_env" in attributes:
                return False
            wrapped = links["env"][0] if "env" in links else None
            if attributes.get("env") is not wrapped:
                return False
        if self._linked[0][0] is not env or self._how_built() != self._built_as:
            return False
        if self._mujoco is None:
            return True
        # It may have replaced a MuJoCo model too. Unless a layer holds that itself, only a search would show it.
        held = {id(value) for layer, _ in self._linked for value in vars(layer).values()}
        return not self._has_holders and held.issuperset(map(id, self._natives))

    def _how_built(self) -> list[Any]:
        """What the plans depend on, besides the layers' identities."""
        return [
            (type(layer), vars(layer).get("render_mode") is None, type(vars(layer).get("spec")))
            for layer, _ in self._linked
        ]

    def dump(self, extra: Any = None) -> State:
        """Serialise the layers together with `extra`, or raise UncopyableError."""
        anchors: dict[int, Any] = {id(layer): ("layer", index) for index, layer in enumerate(self._all)}
        anchors |= {id(native): ("mujoco", index) for index, native in enumerate(self._natives)}
        records = [self._record(index, plan, anchors) for index, plan in enumerate(self._plans)]
        found = _as_anchors(self._spaces(), anchors)
        fixed = self._fixed_spaces(found, anchors)
        spaces = with_attributes(found) if fixed is None else tuple(fixed.saved)
        frames = [vars(display).get("frame_list") for display in self._displays]
        content: list[Any] = [records, spaces, frames, extra]
        if self._mujoco is not None:
            content.append(self._mujoco.capture(self._natives))
        writer = self._writer(anchors)
        if fixed is not None:
            writer.watched = fixed.parts
        try:
            opaque = writer.write(tuple(content), prefix=_HEADER + self._signature)
        except graph.HandleError as error:
            holders = [record[0] for record in records] + [{"a space": spaces, "its settings": extra}]
            raise UncopyableError(self._explain(error, holders, anchors)) from None
        except RecursionError:
            raise UncopyableError("holds objects that are nested too deeply") from None
        if writer.has_met_watched:
            # An attribute holds a part of a space, and only one pickle of both keeps that so.
            self._space_cache.is_enabled = False
            return self.dump(extra)

        def digest() -> Digests | None:
            # A restore keeps neither the order of a layer's attributes, nor how the layer draws.
            layers = [
                (_in_order(attributes), _comparable(plan, saved))
                for plan, (attributes, _, _, saved) in zip(self._plans, records, strict=True)
            ]
            natives = None if self._mujoco is None else self._mujoco.comparable(self._natives, content[-1])
            own_spaces = spaces if fixed is None else fixed.saved.digest
            return writer.digest((self._signature, layers, own_spaces, frames, extra, natives))

        return State(opaque=opaque, digest_opaque=digest)

    def _record(self, index: int, plan: _CopyPlan, anchors: dict[int, Any]) -> tuple[Any, ...]:
        """What is saved of one layer. Adds the attributes that stay in place to `anchors`."""
        layer, adapter, in_place, never_copied = plan
        if adapter is None and native_base(type(layer)) is not object:
            raise UncopyableError(f"extends the native class {short_name(native_base(type(layer)))}")
        attributes = read_attributes(layer)
        handles = handle_names(layer)
        for name in in_place:
            if type(attributes.get(name)) not in ATOMS:
                anchors[id(attributes[name])] = ("attribute", index, name)
        left_out = never_copied | handles if handles else never_copied
        for name in attributes.keys() & left_out:
            del attributes[name]
        if "checked_step" in attributes and full_name(type(layer)) == CHECKER:
            attributes.update(CHECKS_DONE, _previous_data=None)
        saved = adapter.capture(layer) if adapter else None
        return attributes, handles, vars(layer).get("render_mode"), saved

    def _fixed_spaces(self, found: list[Any], anchors: dict[int, Any]) -> FixedSpaces | None:
        return self._space_cache.get(
            found, [anchors[id(space)] for space in found], lambda: self._writer(anchors)
        )

    def _unpickled_spaces(
        self, saved: PickledSpaces, own_spaces: dict[Any, Any], resolver: "_Resolver"
    ) -> list[Any]:
        """The spaces that must be refilled, each with its attributes: none if they are as they were saved."""
        anchors: dict[int, Any] = {}
        fixed = self._fixed_spaces(_as_anchors(own_spaces, anchors), anchors)
        if fixed is not None and fixed.saved.digest == saved.digest:
            return []
        spaces: list[Any] = graph.read(io.BytesIO(decompress(saved.compressed)), self._all, resolver)
        return spaces

    def stage(self, opaque: Opaque) -> tuple[Commit, Any]:
        """Load the result of `dump` without changing the layers.

        Returns:
            The call that restores the layers, and the `extra` that was dumped with them.

        Raises:
            StateError: The snapshot is of other layers, or from another version of Python.
        """
        prefix = _HEADER + self._signature
        pickled = open_opaque(opaque)
        if pickled.read(len(prefix)) != prefix:
            theirs = "; ".join(open_opaque(opaque).read(4096).decode(errors="replace").split("\n")[:2])
            ours = "; ".join(prefix.decode().split("\n")[:2])
            raise StateError(
                f"The snapshot is for [{theirs[:400]}], and this is [{ours}]. "
                "Restore it with the same environment, wrappers and version of Python."
            )
        own_spaces = self._spaces()
        resolver = _Resolver(self._all, own_spaces, self._natives)
        records, spaces, frames, extra, *mujoco_state = graph.read(pickled, self._all, resolver)
        if type(spaces) is tuple:
            spaces = self._unpickled_spaces(PickledSpaces(*spaces), own_spaces, resolver)
        pairs = list(zip(self._plans, records, strict=True))
        native_commits = self._stage_natives(records, mujoco_state)

        def commit() -> None:
            if self._has_render_mode and self._is_whole_env:
                for plan, (_, handles, render_mode, _) in pairs:
                    prepare_to_draw(plan.layer, handles, render_mode)
            for plan, (attributes, handles, render_mode, _) in pairs:
                self._restore_layer(plan, attributes, handles, render_mode)
            for space, attributes in spaces:
                write_attributes(space, attributes)
            for native_commit in native_commits:
                native_commit()
            for display in self._displays:
                if "frame_list" in vars(display):
                    display.frame_list = next((found for found in frames if found is not None), [])

        return commit, extra

    def _restore_layer(
        self, plan: _CopyPlan, attributes: dict[str, Any], handles: set[str], render_mode: str | None
    ) -> None:
        """Give a layer the saved `attributes`, except for those that it must keep as they are."""
        kept = plan.never_copied
        if self._has_render_mode or handles or render_mode is not None:
            kept |= names_kept_for_drawing(plan.layer, attributes, handles, render_mode)
        current = vars(plan.layer)
        for name in kept.intersection(attributes):
            del attributes[name]
        for name in kept.intersection(current):
            attributes[name] = current[name]
        write_attributes(plan.layer, attributes)

    def _stage_natives(self, records: list[Any], mujoco_state: list[Any]) -> list[Commit]:
        commits = []
        if mujoco_state:
            if self._mujoco is None:
                raise StateError(
                    "The snapshot holds a MuJoCo model, and this environment was built with none."
                )
            commits.append(self._mujoco.stage(self._natives, *mujoco_state))
        for (layer, adapter, *_), (attributes, *_, saved) in zip(self._plans, records, strict=True):
            if adapter is not None:
                commits.append(adapter.stage(layer, saved))
            elif saved is not None and self._mujoco is not None:
                # Snapshots from gymwire 0.1 keep MuJoCo's data with the layer.
                commits.append(self._mujoco.stage_pickled_data(layer.model, layer.data, saved))
                attributes.update(model=layer.model, data=layer.data)
            elif saved is not None:
                raise StateError(
                    f"The snapshot needs an adapter for {type(layer).__name__}, and none is here."
                )
        return commits

    def _spaces(self) -> dict[Any, Any]:
        return {
            (index, path): space for index, layer in enumerate(self._all) for path, space in spaces_of(layer)
        }

    def _writer(self, anchors: dict[int, Any]) -> graph.Writer:
        if active_rebasing.get() is not None:
            return graph.RebasingWriter(self._all, anchors, self._reduce_borrowed)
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
        """The native object, and its field, whose memory `array` is a view of; or None."""
        for plan in self._plans:
            lender = call_hook(plan.layer, "lender", array)
            if lender is not None:
                return getattr(plan.layer, lender[0]), lender[1]
        return None if self._mujoco is None else self._mujoco.lender(self._natives, array)

    def _explain(
        self, error: graph.HandleError, holders: list[dict[str, Any]], anchors: dict[int, Any]
    ) -> str:
        """Name the attribute that cannot be copied, by pickling the attributes one at a time."""
        pygame_reasons, other_reasons = [], []
        for holder in holders:
            for name, value in holder.items():
                try:
                    self._writer(anchors).write(value)
                except graph.HandleError as fault:
                    cls = _library_object(value, fault.handle_type)
                    reason = f"holds a {short_name(cls)} in `{name}`"
                    if package_of(cls) == "pygame":
                        pygame_reasons.append(reason)
                    else:
                        other_reasons.append(reason)
        # A pygame object is seldom the real obstacle, so any other is named first.
        reasons = other_reasons + pygame_reasons
        return reasons[0] if reasons else f"holds a {short_name(error.handle_type)}"


def _as_anchors(spaces: dict[Any, Any], anchors: dict[int, Any]) -> list[Any]:
    """Adds the spaces to `anchors`, and gives those that were not there yet."""
    found = []
    for (index, path), space in spaces.items():
        if id(space) not in anchors:
            anchors[id(space)] = ("space", index, path, type(space))
            found.append(space)
    return found


def _in_order(attributes: dict[str, Any]) -> dict[str, Any]:
    ordered = dict(sorted(attributes.items()))
    # PettingZoo reads this with a default of None, and leaves it behind as None when a game has ended.
    if ordered.get("_skip_agent_selection", ...) is None:
        del ordered["_skip_agent_selection"]
    return ordered


def _comparable(plan: _CopyPlan, saved: Any) -> Any:
    hook = getattr(plan.adapter, "comparable", None)
    return saved if hook is None else hook(plan.layer, saved)


def _library_object(value: Any, handle_type: type) -> type:
    """The class to name in an error. For a bare SWIG or CFFI pointer, that is the object which holds it."""
    if handle_type.__name__ != "SwigPyObject" and package_of(handle_type) != "_cffi_backend":
        return handle_type
    while type(value) in (list, tuple) and value:
        value = value[0]
    return handle_type if package_of(type(value)) == "builtins" else type(value)


# Stored snapshots name this function: renaming it changes the format.
def _borrow(holder: Any, field: str, rebuild: Any, arguments: tuple[Any, ...]) -> Any:
    return rebuild(getattr(holder, field), *arguments)


def _plan_copy(layer: Any, links: dict[str, Any]) -> _CopyPlan:
    cls: type = type(layer)
    adapter = adapter_for(cls)
    in_place = shared_names(cls).union(fixed_parts(cls), adapter.attributes if adapter else ())
    never_copied = CONSTRUCTION_RECORDS.union(links, in_place)
    # Some environments use `spec` for their own data and not for Gymnasium's EnvSpec. That is state.
    if type(vars(layer).get("spec")).__name__ not in ("EnvSpec", "NoneType"):
        never_copied -= {"spec"}
    return _CopyPlan(layer=layer, adapter=adapter, in_place=in_place, never_copied=never_copied)


class _Resolver:
    """Finds the target's object for each anchor of the source."""

    def __init__(self, layers: list[Any], spaces: dict[Any, Any], natives: list[Any]) -> None:
        self._layers, self._spaces, self._natives = layers, spaces, natives
        self._claimed: set[int] = set()
        self._given: dict[Any, Any] = {}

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
        if key not in self._given:
            space = self._spaces.get((index, path))
            if type(space) is not cls or id(space) in self._claimed:
                space = object.__new__(cls)
            self._claimed.add(id(space))
            self._given[key] = space
        return self._given[key]
