"""`load`, and the Module that it returns for a model from any source. Paddle is imported on first use."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hubdesc.catalog import open_source
from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.descriptor.patterns import Pattern
from hubdesc.descriptor.report import Report
from hubdesc.descriptor.specs import TensorSpec
from hubdesc.errors import UsageError, warn
from hubdesc.formats.contents import Contents, ReadOptions
from hubdesc.formats.opening import checked_pin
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
    """A saved model, as `load` returns it. A file that changes later is checked again before use."""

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
        """The descriptor, which holds all that is known of the model except the values of its tensors."""
        return self._contents.desc

    @property
    def digest(self) -> str:
        """The BLAKE3 digest that identifies the whole module, in hexadecimal.

        For a model in another format than hubdesc's, the files are read to compute the digest.
        """
        return self._contents.digest

    @property
    def weights(self) -> Mapping[str, Array]:
        """The tensors by name. Each look-up reads one tensor into a new NumPy array."""
        return self._weights

    @property
    def assets(self) -> Mapping[str, Path]:
        """The paths of the assets by name. Each look-up checks that asset's file."""
        return self._assets

    @functools.cached_property
    def cut_points(self) -> Mapping[str, TensorSpec]:
        """The inner values at which `to_layer` can cut the graph, in running order. No Paddle is needed."""
        return FrozenMap(cut_points_of(self._contents) or {})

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
        """Write the whole module to `path` in hubdesc's format. This needs no Paddle.

        `desc` replaces the training attributes and the metadata. `assets` adds to the module's assets, and a
        name that maps to None removes that asset. Of the files beside one of Paddle's own models, only the
        kinds that belong to a model become assets. An unchanged copy of a hubdesc module keeps the digest and
        the signature.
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
        """Write the module for other tools, in the format that `path` ends in. This needs no Paddle.

        A .pdmodel or .onnx file holds the graph of the default entry point in eval mode. The assets are
        written beside that file, and `assets` changes them as in `Module.save`. Either all the files appear,
        or none. A .pdparams or .safetensors file holds the weights alone. `export` warns of what the format
        cannot hold, and refuses to write a file that would be misread.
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
        """Give `model` the stored weights, ties and training attributes, and return a `Report`.

        `optimizer` and `state` are as in `save`, and get their stored state. Everything is checked before
        anything changes. A model that does not fit raises `MismatchError`, unless `strict=False` skips the
        tensors that do not fit. `attributes=False` restores the values only.

        `rename` maps the leading parts of stored names to the model's, or is a function of the stored name.
        `convert` is called once with each stored name and array. That function returns a mapping from the
        model's names to arrays, or None to leave the tensor to `rename` and `layout`. `match="internal"`
        pairs the tensors by Paddle's internal names.

        The tensors that `exclude` matches keep their values, as a new head should. Those that `resize`
        matches may have another size, and take the block that overlaps. `cast=True` converts between floating
        types. `layout="torch"` converts from PyTorch's conventions. `layout="paddle"` takes the weights as
        they are, even PyTorch's, or fused ones of another tensor-parallel degree.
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
        """Build the stored optimizer for `model`, with the saved class, settings, clip, schedule and state.

        Restore the model first. Optimizers that were saved from a mapping come back as a mapping.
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
        """Return the stored graph as a `paddle.nn.Layer` in eval mode, without the model's class.

        With `outputs`, which are names from `cut_points`, the layer returns those values, and holds only what
        they need. With `inputs`, the layer takes those cut points, and then any of the model's own inputs
        that are still needed. With `structured=True`, the layer returns dicts and lists as the model did,
        instead of a flat tuple.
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

    def __deepcopy__(self, memo: object) -> Module:
        """It never changes, and an archive's scratch space cannot be copied."""
        return self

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
    """Open a model of any format, and return a `Module`. Loading needs no Paddle.

    `path` is a file, a folder, an archive, a URL or a binary stream. With `store`, `path` is a published
    name, as in "lac>=1,<2", and the highest version that fits is loaded. `key` chooses one entry of a nested
    checkpoint, or one of several models. `base` is the model from which an adapter borrows its other tensors.
    `cache_dir` is the folder for downloads, in place of the default cache.

    `verify=False` checks only the sizes of the files, and not their digests. `digest` pins the module, which
    then loads offline once it is cached. `public_key` demands a signature that fits this key. Either of the
    two makes `verify` true.
    """
    digest = checked_pin(digest)
    verify = verify or digest is not None or public_key is not None
    options = ReadOptions.checked(registry, max_bytes, verify, key, public_key)
    contents = open_source(
        path,
        store,
        options,
        to_use=True,
        digest=digest,
        cache_dir=cache_dir,
        with_base=base is None,
        storage_options=storage_options,
    )
    if base is not None:
        from hubdesc.formats.native.adapters import attach_base

        attach_base(contents, given_base(base, storage_options), cache_dir)
    for notice in contents.caveats.notices:
        warn(notice)
    return Module(contents)


def given_base(base: Source | Module, storage_options: StorageOptions) -> Contents | Place:
    """What a caller passed as `base=`."""
    return base._contents if isinstance(base, Module) else Place.to_read(base, storage_options)


def cut_points_of(contents: Contents) -> Mapping[str, TensorSpec] | None:
    """None if there is no graph."""
    from hubdesc.graph.cutting import cut_points
    from hubdesc.graph.reading import read_graph

    graph = contents.graph()
    with naming(contents.label):
        return cut_points(read_graph(graph, contents.desc), contents.desc) if graph else None
