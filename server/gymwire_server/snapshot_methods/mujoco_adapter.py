"""Exact snapshots of MuJoCo's models and data.

Positions and velocities are not enough: rewards read derived quantities that lag a step behind, and
no call recomputes those. So the whole `MjData` is saved. So is the model, which carries whatever domain
randomisation has changed. Large meshes and textures are saved only as hashes, unless they have changed.
"""

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import xxhash

from gymwire.wire.tensors import compress, decompress
from gymwire_server.snapshot_methods import mujoco_memory as memory
from gymwire_server.snapshot_methods.arrays import Array, address_of, root_of
from gymwire_server.snapshot_methods.base import Commit, StateError, UncopyableError
from gymwire_server.snapshot_methods.classes import per_class
from gymwire_server.snapshot_methods.mujoco_memory import mujoco

_ASSET_PREFIXES = ("mesh_", "tex_", "skin_", "bvh_", "oct_")
_MIN_ASSET_BYTES = 16_384
_MAX_CACHED_LAYOUTS = 64
# One copy of each asset as it was built, by its hash, for as long as some adapter holds it.
_built_assets: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()
_regions: dict[bytes, tuple[dict[str, slice], list[slice]]] = {}


class ModelImage(NamedTuple):
    structure: tuple[bytes, bytes]
    digest: int
    compressed: bytes
    """The model's numbers and then its arrays, other than the large assets. `digest` is their hash."""
    assets: dict[str, tuple[int, bytes | None]]
    """The hash of each large asset, and its content if that has changed since the model was built."""


class MujocoAdapter:
    """Saves the models and data of one spec. A restore writes into the target's own objects."""

    def __init__(self, natives: Sequence[Any]) -> None:
        """Remember the assets of `natives`, the models and data of a new instance."""
        self._as_built: dict[int, Array] = {}
        self._last_compressed = 0, b""
        layout = memory.find_layout()
        if layout is None:
            return
        for model in filter(_is_model, natives):
            buffer = memory.model_buffer(model, layout)
            assets, _ = _regions_of(model, buffer)
            for region in assets.values():
                key = _hash(buffer[region])
                asset = _built_assets.get(key)
                if asset is None:
                    asset = buffer[region].copy()
                    _built_assets[key] = asset
                self._as_built[key] = asset

    def capture(self, natives: Sequence[Any]) -> tuple[str, list[tuple[Any, ...]]]:
        layout = _supported_layout(natives)
        images = [
            self._read_model(native, layout) if _is_model(native) else memory.read_data(native, layout)
            for native in natives
        ]
        return mujoco.__version__, [tuple(image) for image in images]

    def comparable(self, natives: Sequence[Any], captured: tuple[str, list[tuple[Any, ...]]]) -> list[Any]:
        """What a digest covers of the result of `capture`, which must just have been taken."""
        return [
            _comparable_model(ModelImage(*image))
            if _is_model(native)
            else _comparable_data(native, memory.DataImage(*image))
            for native, image in zip(natives, captured[1], strict=True)
        ]

    def stage(self, natives: Sequence[Any], saved: tuple[str, list[tuple[Any, ...]]]) -> Commit:
        version, images = saved
        if version != mujoco.__version__:
            raise StateError(f"The snapshot needs MuJoCo {version}, and this is {mujoco.__version__}.")
        if len(images) != len(natives):
            raise _other_structure(f"{len(images)} models and data, not {len(natives)}")
        layout = _supported_layout(natives)
        commits = []
        for native, image in zip(natives, images, strict=True):
            if _is_model(native):
                commits.append(self._stage_model(native, ModelImage(*image), layout))
            else:
                commits.append(_stage_data(native, memory.DataImage(*image), layout))

        def commit_all() -> None:
            for commit in commits:
                commit()

        return commit_all

    def stage_pickled_data(self, model: Any, data: Any, pickled: bytes) -> Commit:
        """Snapshots from gymwire 0.1 hold an `MjData` in MuJoCo's own format, which includes its model."""
        source = mujoco.MjData.__new__(mujoco.MjData)
        source.__setstate__(pickled)
        return self.stage([model, data], self.capture([source.model, source]))

    def lender(self, natives: Sequence[Any], array: Array) -> tuple[Any, str] | None:
        """The model or data, and its field, of which `array` is a view."""
        if root_of(array).base is None:
            return None
        address = address_of(array)
        for native in natives:
            for name in _field_names(type(native)):
                field = getattr(native, name)
                if isinstance(field, np.ndarray) and 0 <= address - address_of(field) < field.nbytes:
                    return native, name
        return None

    def _read_model(self, model: Any, layout: memory.Layout) -> ModelImage:
        buffer = memory.model_buffer(model, layout)
        assets, others = _regions_of(model, buffer)
        hashes = {name: _hash(buffer[region]) for name, region in assets.items()}
        parts = [memory.model_numbers(model, layout), *(buffer[region] for region in others)]
        digest = _hash(*parts)
        # A model seldom changes, so it is compressed once, and then costs each state little.
        if self._last_compressed[0] != digest:
            self._last_compressed = digest, compress(np.concatenate(parts).data)
        return ModelImage(
            structure=_structure(model),
            digest=digest,
            compressed=self._last_compressed[1],
            assets={
                name: (key, None if key in self._as_built else buffer[assets[name]].tobytes())
                for name, key in hashes.items()
            },
        )

    def _stage_model(self, model: Any, image: ModelImage, layout: memory.Layout) -> Commit:
        if image.structure != _structure(model):
            raise _other_structure("its sizes or names differ")
        buffer = memory.model_buffer(model, layout)
        assets, others = _regions_of(model, buffer)
        parts = [memory.model_numbers(model, layout), *(buffer[region] for region in others)]
        writes: list[tuple[Array, Any]] = []
        if _hash(*parts) != image.digest:
            saved, ends = (
                np.frombuffer(decompress(image.compressed), np.uint8),
                np.cumsum(list(map(len, parts))),
            )
            writes += zip(parts, np.split(saved, ends[:-1]), strict=True)
        for name, (key, content) in image.assets.items():
            if key == _hash(buffer[assets[name]]):
                continue
            if content is None and key not in self._as_built:
                raise StateError(
                    f"The snapshot's MuJoCo model was built with another `{name}`. "
                    "Restore it into an environment built from the same meshes and textures."
                )
            writes.append((buffer[assets[name]], content or self._as_built[key]))

        def commit() -> None:
            for region, content in writes:
                region[:] = np.frombuffer(content, np.uint8)

        return commit


def _comparable_model(image: ModelImage) -> tuple[int, ...]:
    return image.digest, *(key for key, _ in image.assets.values())


def _comparable_data(data: Any, image: memory.DataImage) -> bytes:
    """Leaves out timings, statistics and padding. The rest of the arena is made anew at each step."""
    content = xxhash.xxh3_128(image.buffer)
    content.update(repr((data.time, data.ncon, data.nefc)).encode())
    contacts = data.contact
    for array in (
        data.energy,
        data.warning.number,
        data.efc_force,
        contacts.geom,
        contacts.dist,
        contacts.pos,
    ):
        content.update(array.tobytes())
    return content.digest()


def _stage_data(data: Any, image: memory.DataImage, layout: memory.Layout) -> Commit:
    if not memory.fits(data, image, layout):
        raise _other_structure("its data has another size")
    return lambda: memory.write_data(data, image, layout)


def _supported_layout(natives: Sequence[Any]) -> memory.Layout:
    layout = memory.find_layout()
    if layout is None:
        raise UncopyableError(f"uses MuJoCo {mujoco.__version__}, whose memory gymwire cannot read")
    for native in natives:
        if native.nplugin:
            raise UncopyableError("uses MuJoCo plugins, which may keep state of their own")
        if getattr(native, "threadpool", 0):
            raise UncopyableError("uses a MuJoCo thread pool")
    return layout


def _other_structure(detail: str) -> StateError:
    return StateError(
        f"The snapshot's MuJoCo model has another structure ({detail}). "
        "Restore it into an environment built from the same XML."
    )


def _is_model(native: Any) -> bool:
    return isinstance(native, mujoco.MjModel)


def _structure(model: Any) -> tuple[bytes, bytes]:
    return model._sizes.tobytes(), model.names


def _hash(*parts: Array) -> int:
    hasher = xxhash.xxh3_128()
    for part in parts:
        hasher.update(part.data)
    return hasher.intdigest()


def _regions_of(model: Any, buffer: Array) -> tuple[dict[str, slice], list[slice]]:
    """Where the large assets lie in the model's buffer, and the stretches between them."""
    sizes = model._sizes.tobytes()
    if sizes not in _regions:
        assets = {}
        for name in _field_names(type(model)):
            field = getattr(model, name) if name.startswith(_ASSET_PREFIXES) else None
            if isinstance(field, np.ndarray) and field.nbytes >= _MIN_ASSET_BYTES:
                start = address_of(field) - address_of(buffer)
                assets[name] = slice(start, start + field.nbytes)
        others, start = [], 0
        for region in sorted(assets.values(), key=lambda region: region.start):
            others.append(slice(start, region.start))
            start = region.stop
        if len(_regions) >= _MAX_CACHED_LAYOUTS:
            _regions.clear()
        _regions[sizes] = assets, [*others, slice(start, None)]
    return _regions[sizes]


@per_class
def _field_names(cls: type) -> list[str]:
    return [name for name, member in vars(cls).items() if isinstance(member, property) and name[0] != "_"]
