"""The methods that save an environment by copying its attributes."""

import copy
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from gymwire_server.snapshot_methods.adapters import adapter_for, call_hook
from gymwire_server.snapshot_methods.attribute_copy import Layers
from gymwire_server.snapshot_methods.base import Commit, MethodName, State, StateError, refusing
from gymwire_server.snapshot_methods.fixed_spaces import Reuse
from gymwire_server.snapshot_methods.layers import all_layers
from gymwire_server.snapshot_methods.mujoco_search import find_mujoco

T = TypeVar("T")


class AttributeCopy:
    """The "copy" and "adapter" methods, which differ only in whether an adapter saves some part."""

    def __init__(self, env: Any) -> None:
        """Examine `env`, a new instance, to find which of the two methods it needs."""
        self.name: MethodName = "copy"
        self.reason = "its attributes are copied"
        self._mujoco = None
        self._reuse = Reuse.NONE
        self._layers: Layers | None = None
        layers = Layers(env)
        natives = find_mujoco(layers.objects, layers.attributes()).natives
        if natives:
            # Imported here because MuJoCo is optional.
            from gymwire_server.snapshot_methods.mujoco_adapter import MujocoAdapter

            self._mujoco = MujocoAdapter(natives)
            self.name, self.reason = "adapter", "its MuJoCo model and data are saved, and the rest is copied"
        for layer in layers.objects:
            if (adapter := adapter_for(type(layer))) is not None:
                self.name, self.reason = "adapter", f"{type(adapter).__name__} saves {type(layer).__name__}"

    def for_instance(self, is_tested: bool) -> "AttributeCopy":
        own = copy.copy(self)
        own._reuse = Reuse.TESTED if is_tested else Reuse.CHECKED
        return own

    def layers(self, env: Any) -> Layers:
        if self._layers is not None and self._layers.still_match(env):
            return self._layers
        layers = Layers(env, mujoco=self._mujoco, reuse=self._reuse)
        if self._reuse is not Reuse.NONE:
            self._layers = layers
        return layers

    def attach(self, env: Any) -> None:
        for layer in all_layers(env):
            call_hook(layer, "attach")

    def capture(self, env: Any) -> State:
        with refusing("capture the environment"):
            return self._on_layers(env, Layers.dump)

    def stage(self, env: Any, state: State) -> Commit:
        opaque = state.opaque
        if opaque is None:
            raise StateError(f"The snapshot has no payload for the {self.name} method.")
        with refusing("load the snapshot"):
            return self._on_layers(env, lambda layers: layers.stage(opaque)[0])

    def _on_layers(self, env: Any, work: Callable[[Layers], T]) -> T:
        if self._layers is not None and self._mujoco is not None:
            # This fails if the environment has gained a MuJoCo model, which only a new search finds.
            with suppress(Exception):
                return work(self.layers(env))
            self._layers = None
        return work(self.layers(env))
