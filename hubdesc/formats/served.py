"""What the formats of inference engines share: the one program that goes out, and the files around it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hubdesc.descriptor.manifest import WEIGHTS
from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.descriptor.specs import Signature, TensorSpec
from hubdesc.errors import ExistsError, UnsupportedError, UsageError, bullets, warn
from hubdesc.formats.native.layout import DESCRIPTOR
from hubdesc.formats.native.writing import Draft, put
from hubdesc.formats.weights import TensorSource
from hubdesc.graph.inference import with_all_types
from hubdesc.graph.modes import statistic_names, with_statistics_held
from hubdesc.graph.program import Program
from hubdesc.graph.pruning import without_dead_steps
from hubdesc.graph.reading import default_signature, read_graph
from hubdesc.store import progress
from hubdesc.store.locations import Place

_MODELS = (".pdmodel", ".pdiparams", ".onnx", "__model__", "module_desc.pb", DESCRIPTOR)


@dataclass(frozen=True)
class Served:
    """The default signature in eval mode, with only the steps and tensors that its outputs need."""

    program: Program
    signature: Signature  # each `name` is the one that an engine shows
    desc: ModuleDesc
    tensors: Mapping[str, TensorSource]  # by the names in `program.tensors`
    internal_names: Mapping[str, str]


def served(draft: Draft) -> Served:
    desc = draft.desc
    if draft.graph is None:
        raise UnsupportedError(
            "the module has no graph",
            features=["a module without a graph"],
            hint="Restore it into its class, and give that to hubdesc.export with input_spec=.",
        )
    if (name := default_signature(desc)) not in desc.signatures:
        raise UsageError(
            f"an export holds one entry point, and none of {list(desc.signatures)} is the default",
            hint="Save the module with desc=dataclasses.replace(module.desc, default_signature=NAME).",
        )
    graph = read_graph(draft.graph, desc)
    program = with_all_types(graph.programs[name]["eval"], desc.signatures[name], desc)
    if program.refusal:
        raise UsageError(f"the model does not run in eval mode on its inputs: {program.refusal}")
    held = {key: True for key, spec in desc.params.items() if spec.use_global_stats}
    program = with_statistics_held(program, held)
    updated = {key for key, slot in program.updates.items() if slot != program.tensors[key]}
    updated -= statistic_names(graph)  # a quantizer with a fixed scale writes that back
    program = without_dead_steps(replace(program, updates={}, points={}), effects=())
    if state := [key for key in program.tensors if key in updated]:
        raise UnsupportedError(
            "the model changes these tensors at each call in eval mode, and an export keeps no state:"
            + bullets(state),
            features=["state between calls"],
            hint="Have the model take its state as an input, and return the new one.",
        )
    stored = draft.tensors[WEIGHTS]
    tensors = {key: stored[desc.ties.get(key, key)] for key in program.tensors}
    signature = _named(desc.signatures[name], program)
    return Served(program, signature, desc, tensors, {**desc.internal_names, **graph.internal_names})


def _named(signature: Signature, program: Program) -> Signature:
    """An alias is the name that the model's author chose. Two values never share a name."""
    slots: dict[str, int] = {}

    def named(spec: TensorSpec, slot: int) -> TensorSpec:
        name = spec.alias or spec.name
        while slots.setdefault(name, slot) != slot:
            name += "_"
        return replace(spec, name=name, alias="")

    inputs = tuple(map(named, signature.inputs, program.body.inputs))
    return replace(
        signature, inputs=inputs, outputs=tuple(map(named, signature.outputs, program.body.outputs))
    )


def write_served(
    draft: Draft, place: Place, overwrite: bool, companions: Sequence[str], fill: Callable[[Path], None]
) -> None:
    """Store the graph's file, its companions and the assets, all or none.

    `fill` makes the graph's file at the path that it is given, and beside it any of the `companions`.
    An old companion that it does not make is removed.
    """
    own = [place.name(), *companions]
    taken = {name.casefold() for name in own}
    if clashes := [name for name in draft.assets if name.partition("/")[0].casefold() in taken]:
        raise UsageError(
            "these assets have the names of the export's own files:" + bullets(clashes),
            hint="Give the export another name, or remove them with assets={NAME: None}.",
        )

    def stage(folder: Path) -> None:
        progress.begin("Writing", draft.size)
        fill(folder / own[0])
        for name, content in draft.assets.items():
            put(folder / name, content)

    def check_replaced(replaced: Sequence[str], names: Sequence[str]) -> None:
        """Any other model in the folder may read the assets, and a .json the .pdiparams of its name."""
        others = [name for name in names if name.lower().endswith(_MODELS) and name not in own]
        twins = [name for name in names if name.endswith(".json") and name[:-5] + ".pdiparams" in own]
        shared = [name for name in replaced if name != own[0] and (twins or (others and name not in own))]
        if shared:
            raise ExistsError(
                f"{(twins or others)[0]} lies in this folder too, and may need these files as they are:"
                + bullets(shared),
                hint="Export to a folder of its own.",
            )

    place.write_files(stage, [*companions, *draft.assets], check_replaced, overwrite)
    default = default_signature(draft.desc)
    if lost := [name for name in draft.desc.signatures if name != default]:
        warn(f"an export holds one entry point, {default!r}, so {place.label!r} lacks:" + bullets(lost))
