"""An inference export: a .pdmodel or .json with its .pdiparams, or Paddle 1.x's `__model__`."""

from __future__ import annotations

import contextlib
import functools
import itertools
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from hubdesc.descriptor.manifest import StoredGraph, is_inner_path
from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.descriptor.specs import ATTRIBUTES, ParamSpec, Signature, TensorSpec, VarSpec
from hubdesc.errors import ChecksumError, DecodeError, IntegrityError, UnsupportedError, UsageError
from hubdesc.formats import exported_files as files
from hubdesc.formats import weight_files
from hubdesc.formats.contents import ReadOptions
from hubdesc.formats.foreign import ForeignContents
from hubdesc.formats.pickled.objects import parse
from hubdesc.formats.weights import TensorLocation
from hubdesc.graph.fluid import exported as fluid
from hubdesc.graph.pir.exported import SIGNATURE, lower_export, may_stop_gradients, norms_of
from hubdesc.graph.pir.paddle_json import is_paddle_json, parse_json
from hubdesc.graph.pir.source import Value
from hubdesc.graph.reading import read_graph
from hubdesc.graph.stops import frozen_tensors
from hubdesc.store.files import naming, read_message
from hubdesc.store.trees import Tree
from hubdesc.values.object_spec import is_text

# What PaddleOCR, PaddleClas, PaddleDetection and PaddleSeg write beside a model.
_USUAL_ASSETS = ("inference.yml", "infer_cfg.yml", "deploy.yaml")

# What Paddle calls a tensor that was not made as a parameter.
_BUFFER_NAME = re.compile(r"(generated_tensor|eager_tmp|dygraph_tmp|_generated_var)_\d+(_deepcopy_\d+)*")


def find(tree: Tree) -> list[str]:
    """A lone export is the folder's model, also beside the checkpoint that it was made from."""
    models = _models(tree)
    if not models:
        return files.weights_without_a_graph(tree)
    return [""] if len(models) == 1 else list(models)


def read(tree: Tree, found: str, options: ReadOptions) -> ExportContents:
    models = _models(tree)
    if not models:
        missing = [files.prefix_of(found) + suffix for suffix in (".pdmodel", ".json")]
        raise IntegrityError(
            "these are an export's weights, which have no names without its graph",
            file=tree.name_of(found),
            missing=missing[:1],
            hint=f"Keep it beside its {' or '.join(missing)} (in Paddle 1.x, __model__), and give that path.",
        )
    path = models[found] if found else next(iter(models.values()))
    # A key that chose among several must still do when the cache holds only that one.
    is_chosen = options.key in (path, files.prefix_of(path))
    return ExportContents(tree, path, options.without_key() if is_chosen else options)


def _models(tree: Tree) -> dict[str, str]:
    return by_name(files.graphs_at_top(tree))


def by_name(graphs: list[str]) -> dict[str, str]:
    """Each graph under its prefix, unless another has the same."""
    counts = Counter(map(files.prefix_of, graphs))
    named = ((path if counts[files.prefix_of(path)] > 1 else files.prefix_of(path), path) for path in graphs)
    return dict(sorted(named))


class ExportContents(ForeignContents):
    format = "export"

    def __init__(self, tree: Tree, graph_path: str, options: ReadOptions) -> None:
        super().__init__(tree, options)
        self._graph_path = graph_path
        self._graph = self._read_graph(graph_path)
        found = self._locate_weights()
        info = self._read_info()
        self.desc = _describe(self._graph, found, info)
        self.locations = {name: found[internal] for name, internal in self.desc.internal_names.items()}
        # Pinned digests were made without the names of int8 weights that nothing else calls parameters.
        self.unhashed_params = {
            name
            for name, at in found.items()
            if at.dtype == "int8" and name not in info and name not in self._graph.trainable
        }
        if self._graph.may_stop_gradients:
            self._freeze_behind_stops()
        self._add_assets()

    def graph(self) -> StoredGraph:
        return self._stored_graph

    @functools.cached_property
    def _stored_graph(self) -> StoredGraph:
        with naming(self.name_of(self._graph_path)):
            return self._graph.stored({internal: name for name, internal in self.desc.internal_names.items()})

    def _freeze_behind_stops(self) -> None:
        """A parameter that the graph keeps from learning is shown as frozen."""
        with contextlib.suppress(DecodeError):  # the weights open all the same, and `verify` reports it
            program = read_graph(self.graph(), self.desc).programs[SIGNATURE]["eval"]
            params = dict(self.desc.params)
            for name in frozen_tensors(program) & params.keys():
                params[name] = replace(params[name], trainable=False, unrecorded=ATTRIBUTES - {"trainable"})
            self.desc = replace(self.desc, params=params)

    def _read_graph(self, path: str) -> ExportedGraph:
        with self.parsing(path):
            graph = _parse_graph(read_message(self.tree.fetch(path), self.options.max_bytes))
            if graph.is_training_program or not graph.signature.outputs:
                raise UnsupportedError(
                    "this is a training program, as paddle.static.save writes it, and no inference export",
                    features=["training program"],
                    hint=f"For its weights, open {posixpath.basename(files.prefix_of(path))}.pdparams. "
                    "For its graph, export it with paddle.static.save_inference_model.",
                )
        return graph

    def _read_info(self) -> dict[str, Info]:
        """Internal names recur in every model, so another download's file would give wrong names."""
        if not (path := files.info_of(self.tree, self._graph_path)):
            return {}
        with self.parsing(path) as file:
            info = _checked_info(parse(file, path, self.options.max_bytes))
        copies = files.copies_without_info(self.tree, self._graph_path)
        is_sure = path == files.prefix_of(self._graph_path) + files.INFO or files.is_old_graph(
            self._graph_path
        )
        if (copies or not is_sure) and not _covers(info, self._graph):
            del self._parsed[path]
            return {}
        mine = self._graph.tensors
        for copy in copies:
            with naming(self.name_of(copy)), contextlib.suppress(DecodeError):
                other = _parse_graph(read_message(self.tree.fetch(copy), self.options.max_bytes))
                is_other = other.tensors != mine and not other.tensors.keys() < mine.keys()
                if is_other and _covers(info, other):
                    raise UsageError(
                        f"{path} may belong to this graph or to {self._graph_path}: it fits both",
                        hint="Put the files of each download in a folder of their own.",
                    )
        return info

    def _locate_weights(self) -> dict[str, TensorLocation]:
        if not self._graph.tensors:
            return {}
        if path := files.weights_of(self.tree, self._graph_path):
            return self._locate_in_one_file(path)
        folder, is_old = posixpath.dirname(self._graph_path), files.is_old_graph(self._graph_path)
        paths = {name: posixpath.join(folder, name) for name in self._graph.tensors}
        if is_old and any(is_inner_path(path) and self.tree.size(path) for path in paths.values()):
            return {name: self._locate_alone(path, self._graph.tensors[name]) for name, path in paths.items()}
        if is_old and (path := files.only_weights_beside(self.tree, self._graph_path)):
            return self._locate_in_one_file(path)
        prefix = files.prefix_of(self._graph_path)
        wanted = posixpath.join(folder, "__params__") if is_old else prefix + files.PARAMS
        raise IntegrityError(
            f"the file is missing, and the graph needs its {len(paths):,} tensors",
            file=self.name_of(wanted),
            missing=[wanted],
            hint="Fetch or export the model again, with all its files.",
        )

    def _locate_alone(self, path: str, declared: TensorSpec) -> TensorLocation:
        with self.parsing(path) as file:
            return _fitting(TensorLocation(path, *weight_files.read_header(file)), declared)

    def _locate_in_one_file(self, path: str) -> dict[str, TensorLocation]:
        declared = dict(self._graph.tensors)
        if files.methods_share_weights(self.tree, files.prefix_of(path)):
            with self.parsing(files.prefix_of(path) + files.SHARING_MARK):
                methods = files.methods_of(self.tree, files.prefix_of(path))
            for method in methods:
                declared |= self._read_graph(method).tensors
        with self.parsing(path) as file:
            records = list(itertools.islice(weight_files.read_records(file), len(declared) + 1))
            # The order of the sorted names is all that ties a record to its tensor.
            locations = {
                name: _fitting(TensorLocation(path, *record), declared[name])
                for name, record in zip(sorted(declared), records, strict=False)
            }
            if len(records) != len(declared):
                fault = (
                    f"is cut: it ends after {len(records):,} of"
                    if len(records) < len(declared)
                    else "belongs to another graph: it holds more than"
                )
                raise ChecksumError(f"the weight file {fault} the graph's {len(declared):,} tensors")
        return {name: locations[name] for name in self._graph.tensors}

    def _add_assets(self) -> None:
        folder, beside = posixpath.dirname(self._graph_path), files.beside(self.tree, self._graph_path)
        other_graphs = files.graphs_among(self.tree, beside)
        other_weights = [files.weights_of(self.tree, graph) or graph for graph in other_graphs]
        self.add_files_beside(folder, skipped={*other_graphs, *other_weights})
        if not beside:  # a web server lists nothing
            usual = {name: posixpath.join(folder, name) for name in _USUAL_ASSETS}
            self.asset_paths = {
                name: path for name, path in usual.items() if self.tree.size(path) is not None
            }


def _fitting(found: TensorLocation, declared: TensorSpec) -> TensorLocation:
    """Old writers mix 0-d and [1], and declare a dynamic size for a result that they store."""
    if len(found.shape) == len(declared.shape):
        fits = all(wanted in (size, -1) for size, wanted in zip(found.shape, declared.shape, strict=True))
    else:
        is_row = len(declared.shape) == 1 and found.shape == (1, *declared.shape)  # a calibration's scales
        fits = is_row or {found.shape, declared.shape} == {(), (1,)}
    is_quantized = (found.dtype, declared.dtype) == ("int8", "float32")  # the tools leave the declaration
    if not fits or (found.dtype != declared.dtype and not is_quantized):
        raise ChecksumError(
            f"the weight file holds {found.dtype} {list(found.shape)}, "
            f"but the graph declares {declared.dtype} {list(declared.shape)} for {declared.name!r}",
            hint="The file belongs to another graph, or is damaged.",
        )
    return found


@dataclass(frozen=True)
class ExportedGraph:
    """Tensors have their internal names, in the order of their first use. `stored` takes other names."""

    tensors: Mapping[str, TensorSpec]
    trainable: Mapping[str, bool]  # as far as the graph tells
    signature: Signature
    norms: Collection[Sequence[str]]  # of each batch norm, its mean, its variance and then its parameters
    may_stop_gradients: bool  # known without the cost of lowering it
    is_training_program: bool
    taken_names: Collection[str]
    stored: Callable[[Mapping[str, str]], StoredGraph]


def _parse_graph(data: bytes) -> ExportedGraph:
    return _from_json(data) if data.startswith(b"{") or is_paddle_json(data) else _from_protobuf(data)


def _from_protobuf(data: bytes) -> ExportedGraph:
    graph = weight_files.whole_graph(data)
    weights = weight_files.weight_variables(graph)
    read = (
        name for block in graph.blocks for op in block.ops for slot in op.inputs.values() for name in slot
    )
    used = {name: weights[name] for name in read if name in weights}

    def spec(name: str) -> TensorSpec:
        variable = graph.blocks[0].variables[name]
        if variable.dtype is None:
            raise UnsupportedError(
                f"the graph takes or returns {name!r}, which is no tensor", features=[name]
            )
        return TensorSpec(name, "", variable.shape, variable.dtype)

    return ExportedGraph(
        tensors={name: TensorSpec(name, "", v.shape, v.dtype or "") for name, v in (used | weights).items()},
        trainable=dict.fromkeys(fluid.constants(graph), False),
        signature=Signature(inputs=tuple(map(spec, graph.feeds)), outputs=tuple(map(spec, graph.fetches))),
        norms=fluid.norms_of(graph),
        may_stop_gradients=fluid.may_stop_gradients(graph),
        is_training_program=fluid.is_training_program(graph),
        taken_names={name for block in graph.blocks for name in block.variables},
        stored=lambda names: fluid.stored_export(data, names),
    )


def _from_json(data: bytes) -> ExportedGraph:
    graph = parse_json(data)

    def spec(name: str, value: Value) -> TensorSpec:
        return TensorSpec(name, "", value.shape or (), value.dtype or "")

    def stored(names: Mapping[str, str]) -> StoredGraph:
        tensors = {names.get(name, name): value for name, value in graph.stored.items()}
        outputs = [value for _, value in graph.outputs]
        return lower_export(graph.region, list(graph.inputs.values()), outputs, tensors, graph.release)

    return ExportedGraph(
        tensors={name: spec(name, value) for name, value in list(graph.stored.items())[::-1]},
        trainable=graph.trainable,
        signature=Signature(
            inputs=tuple(spec(*named) for named in graph.inputs.items()),
            outputs=tuple(spec(*named) for named in graph.outputs),
        ),
        norms=norms_of(graph.region, graph.stored),
        may_stop_gradients=may_stop_gradients(graph.region),
        is_training_program=graph.is_training_program,
        taken_names={*graph.stored, *graph.inputs},
        stored=stored,
    )


@dataclass(frozen=True)
class Info:
    """What a .pdiparams.info says of one tensor. `trainable` is None for a buffer."""

    name: str | None
    trainable: bool | None


def _checked_info(value: object) -> dict[str, Info]:
    if not isinstance(value, dict) or not all(isinstance(entry, dict) for entry in value.values()):
        raise DecodeError("this is no .pdiparams.info: it does not map names to their flags")
    return {
        internal: Info(
            name if is_text(name := entry.get("structured_name")) else None,
            entry["trainable"] is True and entry.get("stop_gradient") is not True
            if "trainable" in entry
            else None,
        )
        for internal, entry in value.items()
    }


def _covers(info: Mapping[str, Info], graph: ExportedGraph) -> bool:
    """Whether it can be this graph's. It may list more, and lack the constants that a tool has added."""
    return all(name in info for name in graph.tensors if graph.trainable.get(name) is not False)


def _describe(
    graph: ExportedGraph, locations: Mapping[str, TensorLocation], info: Mapping[str, Info]
) -> ModuleDesc:
    params, variables, internal_names = {}, {}, {}
    param_spec = functools.cache(ParamSpec)  # a model has few distinct ones, and each takes time to check
    for internal in graph.tensors:
        at, known = locations[internal], info.get(internal)
        name = known.name if known and known.name else internal
        if name in graph.taken_names or name in internal_names:
            name = internal
        internal_names[name] = internal
        by_graph = graph.trainable.get(internal)  # it knows better of a quantizer's scales
        trainable = known.trainable and by_graph is not False if known else by_graph
        is_buffer = trainable is None if known else not trainable and _BUFFER_NAME.fullmatch(internal)
        is_float = at.dtype.startswith(("float", "bfloat", "complex"))
        if at.dtype == "int8" and trainable is None:  # a quantized weight
            trainable = False
        if is_buffer or (trainable is None and not is_float):
            variables[name] = VarSpec(stop_gradient=True, persistable=True, shape=at.shape, dtype=at.dtype)
        else:
            unrecorded = ATTRIBUTES if trainable is None else ATTRIBUTES - {"trainable"}
            params[name] = param_spec(
                shape=at.shape,
                dtype=at.dtype,
                trainable=is_float and trainable is not False,
                unrecorded=unrecorded,
            )
    names = {internal: name for name, internal in internal_names.items() if name in params}
    for mean, variance, *own in (map(names.get, norm) for norm in graph.norms):
        # Exporting marks every norm as held, so only its frozen parameters show that the author held it.
        if mean and variance and own and all(name and not params[name].trainable for name in own):
            params |= {name: replace(params[name], use_global_stats=True) for name in (mean, variance)}
    return ModuleDesc(
        params=params,
        variables=variables,
        signatures={SIGNATURE: graph.signature},
        default_signature=SIGNATURE,
        internal_names=internal_names,
    )
