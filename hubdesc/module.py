"""`load`, and the Module that it returns for a model from any source. Paddle is imported on first use."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.descriptor.patterns import Pattern
from hubdesc.descriptor.report import Report
from hubdesc.descriptor.specs import TensorSpec
from hubdesc.errors import UsageError, warn
from hubdesc.formats.contents import Contents, ReadOptions
from hubdesc.formats.opening import checked_pin, open_checked
from hubdesc.formats.weights import Array
from hubdesc.frozen import FrozenMap
from hubdesc.store.files import naming
from hubdesc.store.locations import Location, Place, Source, StorageOptions
from hubdesc.values.limits import MAX_BYTES
from hubdesc.values.registry import Registry

if TYPE_CHECKING:
    from hubdesc.formats.native.assets import Assets
    from hubdesc.formats.native.signatures import PublicKey
    from hubdesc.hints import Layer, Model, Optimizers, State
    from hubdesc.model.converting import Convert
    from hubdesc.model.naming import Layout, Match, Rename


class Module:
    """What `load` returns. A file that changes afterwards is checked again before it is used."""

    def __init__(self, contents: Contents | None = None, *_: object, **__: object) -> None:
        if not isinstance(contents, Contents):  # as in PaddleHub, whose Module took a name
            raise UsageError(
                "a Module is not made by calling the class",
                hint="Use hubdesc.load(path), with the model's folder, archive or URL, "
                "or hubdesc.load(name, store=URL) for one that you have published.",
            )
        self._contents = contents
        self._weights = contents.weights
        self._assets = _Assets(contents)

    @property
    def desc(self) -> ModuleDesc:
        """All that is known of the model but its values."""
        return self._contents.desc

    @property
    def digest(self) -> str:
        """The BLAKE3 digest that names the whole module, in hexadecimal. Other formats are read for it."""
        return self._contents.digest

    @property
    def weights(self) -> Mapping[str, Array]:
        """Each tensor by name, read on demand into an array of its own."""
        return self._weights

    @property
    def assets(self) -> Mapping[str, Path]:
        """Each asset's file by name, checked when it is looked up."""
        return self._assets

    @functools.cached_property
    def cut_points(self) -> Mapping[str, TensorSpec]:
        """The inner values that `to_layer(outputs=)` can return, in running order. Needs no Paddle."""
        from hubdesc.graph.cutting import cut_points
        from hubdesc.graph.reading import read_graph

        graph = self._contents.graph()
        with naming(self._contents.label):
            return FrozenMap(cut_points(read_graph(graph, self.desc), self.desc) if graph else {})

    def save(
        self,
        path: Location,
        *,
        overwrite: bool = False,
        max_shard_size: int | None = None,
        desc: ModuleDesc | None = None,
        assets: Assets | None = None,
        storage_options: StorageOptions = None,
    ) -> None:
        """Write the module in hubdesc's format, whole. Needs no Paddle.

        `desc` replaces its attributes and metadata. `assets` adds a list of files, or maps names to files,
        where None removes one. Of the files beside one of Paddle's own models, only the kinds that belong
        to a model go along. An unchanged copy of a module in this format keeps its digest and its signature.
        """
        from hubdesc.formats.native.drafting import draft_of_module

        place = Place.of(path, storage_options)
        draft_of_module(self._contents, place, desc, assets, max_shard_size).write(place, overwrite)

    def export(
        self,
        path: Location,
        *,
        overwrite: bool = False,
        assets: Assets | None = None,
        storage_options: StorageOptions = None,
    ) -> None:
        """Write the model for other tools, in the format that the suffix names. Needs no Paddle.

        .pdmodel and .onnx hold the default signature's graph in eval mode, with the assets beside it, which
        `assets` changes as in `save`. All the files appear, or none. .pdparams and .safetensors hold the
        weights alone. It warns of what the format cannot hold, and refuses what it would misstate.
        """
        from hubdesc.formats.exporting import export

        export(self._contents, Place.of(path, storage_options), overwrite, assets)

    def restore(
        self,
        model: Model,
        *,
        optimizer: Optimizers | None = None,
        strict: bool = True,
        registry: Registry | None = None,
        state: State | None = None,
        convert: Convert | None = None,
        rename: Rename | None = None,
        exclude: Pattern | None = None,
        resize: Pattern | None = None,
        cast: bool = False,
        layout: Layout | None = None,
        match: Match = "structured",
        attributes: bool = True,
    ) -> Report:
        """Give your own model the weights, ties and attributes, and `optimizer` and `state` their state.

        Everything is checked before anything changes. `strict=False` skips what does not fit.
        `convert` gets each stored name and its array once, and returns a mapping from the model's names to
        arrays, which are taken as they are, or None to leave the tensor to `rename` and `layout`.
        `rename` maps the leading parts of stored names to the model's, or is a function. What
        `exclude` matches keeps its values, and what `resize` matches takes the block that overlaps.
        `cast` converts between floating types, `layout="torch"` from PyTorch's conventions, and
        `match="internal"` pairs by Paddle's internal names. `attributes=False` restores values only.
        `layout="paddle"` takes weights as they are: PyTorch's, or fused ones of another parallel degree.
        """
        from hubdesc import restoring
        from hubdesc.model.naming import Adaptation

        adaptation = Adaptation(
            convert=convert,
            rename=rename,
            exclude=exclude,
            resize=resize,
            cast=cast,
            layout=layout,
            match=match,
            attributes=attributes,
        )
        return restoring.restore(
            self._contents,
            model,
            optimizer=optimizer,
            state=state,
            strict=strict,
            registry=self._registry(registry),
            adaptation=adaptation,
        )

    def restore_optimizer(self, model: Layer, *, registry: Registry | None = None) -> Optimizers:
        """Build the stored optimizer for a restored model: class, settings, clip, schedule and state.

        Optimizers that were saved from a mapping come back as one.
        """
        from hubdesc.model.describing import warn_if_not_restored
        from hubdesc.train.building import build_optimizers

        optimizer = build_optimizers(self._contents, model, self._registry(registry))
        warn_if_not_restored(self.desc, model, self._registry(registry))
        return optimizer

    def to_layer(
        self,
        *,
        registry: Registry | None = None,
        inputs: str | Sequence[str] | None = None,
        outputs: str | Sequence[str] | None = None,
        structured: bool = False,
    ) -> Layer:
        """The stored graph as a `paddle.nn.Layer`, in eval mode. The model's class is not needed.

        With `outputs`, names from `cut_points`, it holds and computes only what those values need.
        With `inputs`, it takes those cut points, and then any of the model's own inputs that it still needs.
        `structured` returns dicts and lists as the model did, instead of a flat tuple.
        """
        from hubdesc.run.loading import to_layer

        return to_layer(
            self._contents,
            inputs=inputs,
            outputs=outputs,
            structured=structured,
            registry=self._registry(registry),
        )

    def _registry(self, given: Registry | None) -> Registry | None:
        return self._contents.options.registry if given is None else given

    def __del__(self) -> None:
        if hasattr(self, "_contents"):
            self._contents.forget_tensors()

    def _repr_html_(self) -> str:
        from hubdesc.overview.page import notebook_html

        return notebook_html(self._contents)

    def __repr__(self) -> str:
        return f"<hubdesc.Module {self._contents.label!r}: {len(self.desc.params)} parameters>"


class _Assets(Mapping[str, Path]):
    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        self._paths = FrozenMap(contents.assets)

    def __getitem__(self, name: str) -> Path:
        path = self._paths[name]
        self._contents.require_intact([path])
        return self._contents.tree.lasting([path]) / path

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def __contains__(self, name: object) -> bool:
        return name in self._paths

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths)

    def __len__(self) -> int:
        return len(self._paths)

    def __repr__(self) -> str:
        return repr(dict(self))


def load(
    path: Source,
    *,
    verify: bool = True,
    registry: Registry | None = None,
    digest: str | None = None,
    cache_dir: Location | None = None,
    max_bytes: int = MAX_BYTES,
    key: str | None = None,
    base: Source | Module | None = None,
    public_key: PublicKey | None = None,
    store: Location | None = None,
    storage_options: StorageOptions = None,
) -> Module:
    """Open a model of any format: a file, a folder, an archive, a URL or a binary stream. Needs no Paddle.

    `key` chooses one entry of a nested checkpoint, or one of several models. `base` is the
    model that holds the tensors which an adapter borrows. `digest` pins the module, which then loads
    offline once it is cached, and `public_key` demands its signature; either makes `verify` true.
    With `store`, `path` is a published name, as in "lac>=1,<2", and gives the highest version that fits.
    `storage_options` go to the URL's fsspec file system.
    """
    digest = checked_pin(digest)
    verify = verify or digest is not None or public_key is not None
    options = ReadOptions.checked(registry, max_bytes, verify, key, public_key)
    if store is None:
        place = Place.to_read(path, storage_options)
        contents = open_checked(place, options, digest, cache_dir)
        if place.path or (place.url and digest is None):  # a pinned one may be used offline
            contents.place = place
    else:
        from hubdesc.catalog.finding import Catalog

        catalog = Catalog(Place.of(store, storage_options), cache_dir)
        entry = catalog.find(path, digest)
        contents = catalog.open(entry, options, entry.bases if base is None else ())
    if base is not None:
        from hubdesc.formats.native.adapters import attach_base

        attach_base(contents, given_base(base, storage_options), cache_dir)
    for notice in contents.caveats.notices:
        warn(notice)
    return Module(contents)


def given_base(base: Source | Module, storage_options: StorageOptions) -> Contents | Place:
    """What a caller passed as `base=`."""
    return base._contents if isinstance(base, Module) else Place.to_read(base, storage_options)
