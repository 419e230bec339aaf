"""save, load and Module: the one place that joins the parts. Paddle is imported on first use."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from hubdesc.api.overview import as_html, overview_of
from hubdesc.descriptor import wire_form
from hubdesc.descriptor.manifest import OPTIMIZER_STATE, STATE_TENSORS, WEIGHTS
from hubdesc.descriptor.report import Report
from hubdesc.descriptor.specs import ModuleDesc
from hubdesc.errors import UnsupportedError, UsageError, warn
from hubdesc.formats import opening
from hubdesc.formats.contents import Contents, ReadOptions
from hubdesc.formats.native.assets import Assets
from hubdesc.formats.native.layout import LAYOUT
from hubdesc.formats.native.writing import Draft
from hubdesc.formats.shards import MAX_SHARD_SIZE
from hubdesc.frozen import FrozenMap
from hubdesc.store.files import naming
from hubdesc.store.locations import Location, Place, Source, StorageOptions
from hubdesc.values.limits import MAX_BYTES, byte_limit
from hubdesc.values.registry import Registry


def save(
    model: Any,
    path: Location,
    *,
    optimizer: Any = None,
    input_spec: Any = None,
    info: Mapping[str, str] | None = None,
    extra_info: Mapping[Any, Any] | None = None,
    assets: Assets | None = None,
    overwrite: bool = False,
    registry: Registry | None = None,
    max_shard_size: int = MAX_SHARD_SIZE,
    max_bytes: int = MAX_BYTES,
    storage_options: StorageOptions = None,
) -> None:
    """Store a Layer or a Program, with its training attributes, as a folder, an archive or at a URL.

    With `input_spec` the graph is stored too, for `Module.to_layer`. A layer from `to_layer` keeps
    its graph, signatures and metadata; `info` and `assets` add to its own, and `extra_info` replaces.
    """
    from hubdesc.live import capturing, saving

    def trace(layer: Any, desc: ModuleDesc) -> Any:
        from hubdesc.graphs.pir.export import export_graph

        return export_graph(layer, input_spec, desc)

    def write() -> None:
        place = Place.of(path, storage_options)
        draft = capturing.capture(
            model,
            optimizer=optimizer,
            trace=None if input_spec is None else trace,
            info=info,
            extra_info=extra_info,
            assets=assets,
            registry=registry,
            max_shard_size=max_shard_size,
            max_bytes=max_bytes,
        )
        draft.write(place, overwrite)

    saving.on_one_rank(model, write)


def load(
    path: Source,
    *,
    verify: bool = True,
    registry: Registry | None = None,
    digest: str | None = None,
    cache_dir: Location | None = None,
    max_bytes: int = MAX_BYTES,
    key: str | None = None,
    storage_options: StorageOptions = None,
) -> Module:
    """Open a hubdesc or PaddleHub 1.x module: a folder, an archive or a URL. Needs no Paddle.

    `digest` pins the module. A pinned module is always verified, and loads offline once it is cached.
    """
    if digest is not None:
        if not isinstance(digest, str) or not re.fullmatch(r"[0-9a-fA-F]{64}", digest.strip()):
            raise UsageError(f"digest must be a Module.digest, 64 hexadecimal digits, not {digest!r}")
        digest = digest.strip().lower()
    options = ReadOptions(registry, byte_limit(max_bytes), verify or digest is not None, key)
    contents = opening.open_checked(Place.to_read(path, storage_options), options, digest, cache_dir)
    for notice in contents.notices:
        warn(notice)
    return Module(contents)


class Module:
    """What `load` returns. A file that changes afterwards is checked again before it is used."""

    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        self._weights = contents.weights

    @property
    def desc(self) -> ModuleDesc:
        return self._contents.desc

    @property
    def digest(self) -> str:
        """The BLAKE3 digest that names the whole module, in hexadecimal."""
        return self._contents.digest

    @property
    def weights(self) -> Mapping[str, np.ndarray[Any, Any]]:
        """Each tensor by name, read on demand into an array of its own."""
        return self._weights

    @property
    def assets(self) -> Mapping[str, Path]:
        paths = self._contents.assets
        self._contents.require_intact(paths.values())
        return FrozenMap({name: self._contents.tree.fetch(path) for name, path in paths.items()})

    def save(
        self,
        path: Location,
        *,
        overwrite: bool = False,
        max_shard_size: int | None = None,
        storage_options: StorageOptions = None,
    ) -> None:
        """Write the module in hubdesc's format. One that is in it keeps its digest, unless resharded."""
        wire_form.refuse_rewriting(self.desc)
        contents = self._contents
        # What is written gets new digests, which must not vouch for damaged bytes.
        contents.options = dataclasses.replace(contents.options, verify=True)
        contents.require_intact()
        place, copy = Place.of(path, storage_options), contents.exact_copy()
        if copy and max_shard_size is None:
            place.write(LAYOUT, copy, overwrite)
            return
        draft = Draft(
            desc=self.desc,
            tensors={
                WEIGHTS: self._weights.sources(skipped=self.desc.ties),
                OPTIMIZER_STATE: contents.optimizer_state.sources(),
                STATE_TENSORS: contents.state_tensors.sources(),
            },
            assets=self.assets,
            graph=contents.graph(),
            registry=contents.options.registry,
            max_shard_size=MAX_SHARD_SIZE if max_shard_size is None else max_shard_size,
            max_bytes=contents.options.max_bytes,
        )
        draft.write(place, overwrite)

    def restore(
        self, model: Any, *, optimizer: Any = None, strict: bool = True, registry: Registry | None = None
    ) -> Report:
        """Give your own model the weights, ties and attributes, and your own optimizer its state."""
        from hubdesc.live import restoring

        registry = self._registry(registry)

        def plan_optimizer(skipped: Collection[str]) -> Callable[[], None]:
            from hubdesc.live.optimizers.resume import plan_fill

            return plan_fill(*self._stored_optimizer(), model, optimizer, registry, skipped=skipped)

        self._contents.require_intact()
        return restoring.restore(
            self.desc,
            self._weights,
            model,
            optimizer=optimizer,
            plan_optimizer=None if optimizer is None else plan_optimizer,
            strict=strict,
            registry=registry,
        )

    def restore_optimizer(self, model: Any, *, registry: Registry | None = None) -> Any:
        """Build the stored optimizer for a restored model: class, settings, clip, schedule and state."""
        from hubdesc.live.optimizers.resume import build_optimizer
        from hubdesc.live.restoring import warn_if_not_restored

        optimizer = build_optimizer(*self._stored_optimizer(), model, self._registry(registry))
        warn_if_not_restored(self.desc, model, self._registry(registry))
        return optimizer

    def to_layer(self, *, registry: Registry | None = None) -> Any:
        """The stored graph as a `paddle.nn.Layer`, in eval mode. The model's class is not needed."""
        from hubdesc.graphs.formats import layer_class

        graph = self._contents.graph()
        with naming(self._contents.label):
            if graph is None:
                raise UnsupportedError(
                    "the module has no graph",
                    hint="Use restore(model) with your own class, or save it with input_spec=.",
                )
            assets = {name: self._contents.read(path) for name, path in self._contents.assets.items()}
            layer = layer_class(graph)(self.desc, self._weights, graph, assets, self._registry(registry))
        layer.eval()
        return layer

    def _registry(self, given: Registry | None) -> Registry | None:
        return self._contents.options.registry if given is None else given

    def _stored_optimizer(self) -> tuple[Any, Mapping[str, np.ndarray[Any, Any]]]:
        if self.desc.optimizer is None:
            raise UsageError(
                "the module holds no optimizer",
                file=self._contents.label,
                hint="Save it with optimizer=, or start a new one with hubdesc.make_optimizer.",
            )
        return self.desc.optimizer, self._contents.optimizer_state

    def _repr_html_(self) -> str:
        return as_html(overview_of(self._contents))

    def __repr__(self) -> str:
        return f"<hubdesc.Module {self._contents.label!r}: {len(self.desc.params)} parameters>"
