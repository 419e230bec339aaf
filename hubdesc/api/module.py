"""save, load and Module: the one place that joins the parts. Paddle is imported on first use."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from hubdesc.api.overview import as_html, overview_of
from hubdesc.descriptor import wire_form
from hubdesc.descriptor.consistency import check_clip_groups
from hubdesc.descriptor.report import Report
from hubdesc.descriptor.specs import ModuleDesc, checked_info
from hubdesc.errors import UnsupportedError, UsageError, warn
from hubdesc.formats.contents import Contents, ReadOptions
from hubdesc.formats.native import writing as staging
from hubdesc.formats.native.reading import NativeFolder
from hubdesc.formats.paddlehub.reading import PaddleHubFolder
from hubdesc.formats.shards import MAX_SHARD_SIZE
from hubdesc.frozen import FrozenMap
from hubdesc.store import locations
from hubdesc.store.files import naming
from hubdesc.store.locations import Location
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
    assets: Iterable[Location] | Mapping[str, Location] | None = None,
    overwrite: bool = False,
    registry: Registry | None = None,
    max_shard_size: int = MAX_SHARD_SIZE,
    max_bytes: int = MAX_BYTES,
) -> None:
    """Store a Layer or a Program, with its training attributes, as a folder, an archive or at a URL.

    With `input_spec` the graph is stored too, for `Module.to_layer`. A layer from `to_layer` keeps
    its graph, signatures and metadata; `info` and `assets` add to its own, and `extra_info` replaces.
    """
    from hubdesc.live import saving
    from hubdesc.live.describing import describe_view
    from hubdesc.live.models import open_model
    from hubdesc.live.stored_layer import StoredLayer

    def write() -> None:
        view = open_model(model)
        loaded = view.model if isinstance(view.model, StoredLayer) else None
        types = loaded.origin_registry if loaded is not None and registry is None else registry
        desc = describe_view(view, types)
        check_clip_groups({name: spec.clip for name, spec in desc.params.items()})
        changes: dict[str, Any] = {"info": {**desc.info, **checked_info({} if info is None else info)}}
        if extra_info is not None:
            changes["extra_info"] = extra_info
        files: dict[str, Path | bytes] = dict(loaded.origin_assets) if loaded is not None else {}
        files |= staging.collect_assets(() if assets is None else assets)
        staging.check_asset_names(list(files))

        graph = None
        graph_tensors: dict[str, Any] = {}
        state: dict[str, Any] = {}
        if input_spec is not None:
            from hubdesc.graphs.pir.export import export_graph

            desc, graph, graph_tensors = export_graph(view.model, input_spec, desc)
        elif loaded is not None:
            graph, graph_tensors = loaded.current_graph(), loaded.graph_tensors()
        if optimizer is not None:
            from hubdesc.live.optimizers.resume import capture_optimizer

            changes["optimizer"], state = capture_optimizer(model, optimizer, types)

        draft = staging.Draft(
            desc=dataclasses.replace(desc, **changes),
            weights=saving.weight_sources(view, desc, graph_tensors),
            optimizer_state=saving.tensor_sources(state),
            assets=files,
            graph=graph,
            registry=types,
            max_shard_size=max_shard_size,
            max_bytes=max_bytes,
        )
        locations.write(path, draft.stage, overwrite)

    saving.on_one_rank(model, write)


def load(
    path: Location,
    *,
    verify: bool = True,
    registry: Registry | None = None,
    digest: str | None = None,
    cache_dir: Location | None = None,
    max_bytes: int = MAX_BYTES,
) -> Module:
    """Open a hubdesc or PaddleHub 1.x module: a folder, an archive or a URL. Needs no Paddle.

    `digest` pins the module. A pinned module is always verified, and loads offline once it is cached.
    """
    if digest is not None:
        if not isinstance(digest, str) or not re.fullmatch(r"[0-9a-fA-F]{64}", digest.strip()):
            raise UsageError(f"digest must be a Module.digest, 64 hexadecimal digits, not {digest!r}")
        digest = digest.strip().lower()
    options = ReadOptions(registry, byte_limit(max_bytes), verify or digest is not None)
    folder = locations.open_checked(path, options, digest, cache_dir)
    if isinstance(folder, PaddleHubFolder) and folder.has_processor:
        warn(
            f"{folder.label!r} has a processor, Python code that was not run: "
            "prepare the inputs and read the outputs yourself"
        )
    return Module(folder)


class Module:
    """What `load` returns. A file that changes afterwards is checked again before it is used."""

    def __init__(self, folder: Contents) -> None:
        self._folder = folder
        self._weights = folder.weights

    @property
    def desc(self) -> ModuleDesc:
        return self._folder.desc

    @property
    def digest(self) -> str:
        """The BLAKE3 digest that names the whole module, in hexadecimal."""
        return self._folder.digest

    @property
    def weights(self) -> Mapping[str, np.ndarray[Any, Any]]:
        """Each tensor by name, read on demand into an array of its own."""
        return self._weights

    @property
    def assets(self) -> Mapping[str, Path]:
        paths = self._folder.assets
        self._folder.require_intact(paths.values())
        return FrozenMap({name: self._folder.root / path for name, path in paths.items()})

    def save(self, path: Location, *, overwrite: bool = False, max_shard_size: int | None = None) -> None:
        """Write the module in hubdesc's format. One that is in it keeps its digest, unless resharded."""
        wire_form.refuse_rewriting(self.desc)
        folder = self._folder
        # What is written gets new digests, which must not vouch for damaged bytes.
        folder.options = dataclasses.replace(folder.options, verify=True)
        folder.require_intact()
        if isinstance(folder, NativeFolder) and max_shard_size is None:
            locations.write(path, functools.partial(staging.stage_copy, folder), overwrite)
            return
        draft = staging.Draft(
            desc=self.desc,
            weights=self._weights.sources(skipped=self.desc.ties),
            optimizer_state=folder.optimizer_state.sources(),
            assets=self.assets,
            graph=folder.graph(),
            registry=folder.options.registry,
            max_shard_size=MAX_SHARD_SIZE if max_shard_size is None else max_shard_size,
            max_bytes=folder.options.max_bytes,
        )
        locations.write(path, draft.stage, overwrite)

    def restore(
        self, model: Any, *, optimizer: Any = None, strict: bool = True, registry: Registry | None = None
    ) -> Report:
        """Give your own model the weights, ties and attributes, and your own optimizer its state."""
        from hubdesc.live import restoring

        registry = self._registry(registry)

        def plan_optimizer(skipped: Collection[str]) -> Callable[[], None]:
            from hubdesc.live.optimizers.resume import plan_fill

            return plan_fill(*self._stored_optimizer(), model, optimizer, registry, skipped=skipped)

        self._folder.require_intact()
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

        graph = self._folder.graph()
        with naming(self._folder.label):
            if graph is None:
                raise UnsupportedError(
                    "the module has no graph",
                    hint="Use restore(model) with your own class, or save it with input_spec=.",
                )
            assets = {name: self._folder.read(path) for name, path in self._folder.assets.items()}
            layer = layer_class(graph)(self.desc, self._weights, graph, assets, self._registry(registry))
        layer.eval()
        return layer

    def _registry(self, given: Registry | None) -> Registry | None:
        return self._folder.options.registry if given is None else given

    def _stored_optimizer(self) -> tuple[Any, Mapping[str, np.ndarray[Any, Any]]]:
        if self.desc.optimizer is None:
            raise UsageError(
                "the module holds no optimizer",
                file=self._folder.label,
                hint="Save it with optimizer=, or start a new one with hubdesc.make_optimizer.",
            )
        return self.desc.optimizer, self._folder.optimizer_state

    def _repr_html_(self) -> str:
        return as_html(overview_of(self._folder))

    def __repr__(self) -> str:
        return f"<hubdesc.Module {self._folder.label!r}: {len(self.desc.params)} parameters>"
