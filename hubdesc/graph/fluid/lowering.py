"""A Fluid graph as the one graph: each operator by its rule, and each write to a variable as a new slot."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

from hubdesc.descriptor.manifest import StoredGraph
from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.descriptor.specs import TensorSpec, stored_tensors
from hubdesc.errors import DecodeError, bullets
from hubdesc.graph.building import MALFORMED, Value
from hubdesc.graph.conventions import as_computed_by
from hubdesc.graph.fluid.rules import RULES
from hubdesc.graph.fluid.schema import Attribute, Rule, Settings, Slot
from hubdesc.graph.fluid.sequences import SequenceBuilder
from hubdesc.graph.fluid.source import Computed, Operator
from hubdesc.graph.fluid.support import CONTROL_FLOW, Place, objections, reachable_operators, read_program
from hubdesc.graph.fluid.variables import Variables
from hubdesc.graph.modes import both_modes
from hubdesc.graph.program import ALL_INPUTS, Block, Graph, Point, Program, Type
from hubdesc.graph.pruning import without_dead_steps
from hubdesc.graph.reading import inputs_of

_HAS_NO_AXES = 2_005_000  # the first release whose tensors may have none
_DATA_SLOTS = ("X", "Input", "Y", "W", "Filter")
_SEE_ONLY_SIZES = frozenset(
    {"shape", "size", "fill_any_like", "fill_zeros_like", "fill_constant_batch_size_like"}
)


def lower_graph(stored: StoredGraph, desc: ModuleDesc) -> Graph:
    graph = read_program(stored)
    refused, variables, layouts = objections(graph), Variables(graph), stored_tensors(desc)
    layouts |= {alias: layouts[first] for alias, first in desc.ties.items() if first in layouts}
    outputs = {name: [spec.name for spec in each.outputs] for name, each in desc.signatures.items()}
    results = set(chain(*outputs.values()))
    programs = {}
    for name, returned in ({ALL_INPUTS: [], **outputs} if len(outputs) != 1 else outputs).items():
        lowering = _Lowering(
            variables, refused, {key: Type(*layout) for key, layout in layouts.items()}, results
        )
        program = lowering.program(name, inputs_of(desc, name), returned)
        programs[name] = both_modes(as_computed_by(variables.release, program))
    return Graph(programs, is_export=True)


class _Unfed(Exception):
    """An operator depends on these variables, which are no input, no weight and no earlier result."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = frozenset(names)


class _Lowering:
    """Of the whole graph for one signature's inputs, so that each value that they lead to is a cut point."""

    def __init__(
        self,
        variables: Variables,
        refused: Mapping[Place, set[str]],
        stored: Mapping[str, Type],
        results: set[str],
    ) -> None:
        self.variables, self.refused, self.stored, self.results = variables, refused, stored, results
        self.g = SequenceBuilder()
        self.scope: ChainMap[str, Value | _Unfed] = ChainMap()  # a map for each open block
        self.tensors: dict[str, Value] = {}
        self.names: dict[int, str] = {}
        self.points: dict[str, Point] = {}
        self.varying: set[str] = set()  # the variables that depend on the inputs' values
        self.unread_inputs: set[str] = set()

    def program(self, signature: str, inputs: Sequence[TensorSpec], outputs: Sequence[str]) -> Program:
        ragged: dict[int, bool] = {}
        slots = tuple(self._input(spec, ragged) for spec in inputs)
        for at, op in enumerate(self.variables.graph.blocks[0].ops):
            self._outermost((0, at), op)
        self.g.source = ""
        returned = tuple(self._output(signature, name) for name in outputs)
        program = Program(
            Block(slots, tuple(self.g.steps), returned),
            {name: value.slot for name, value in self.tensors.items()},
            updates={},
            points=self.points,
            types=self.g.types,
            variables=self.names,
            ragged=ragged,
        )
        return without_dead_steps(program)

    def _input(self, spec: TensorSpec, ragged: dict[int, bool]) -> int:
        value = self.scope[spec.name] = self.g.value(Type(spec.shape, spec.dtype))
        self.varying.add(spec.name)
        self.unread_inputs.add(spec.name)
        if declared := self.variables.graph.blocks[0].variables.get(spec.name):
            self._refine(value, spec.name)
            # Paddle 1 let any tensor have LoD, and did not always declare it.
            if declared.lod_level or not self.variables.release:
                ragged[value.slot] = declared.lod_level > 0
                self.g.mark_ragged(value)
        return value.slot

    def _output(self, signature: str, name: str) -> int:
        try:
            return self._read(name).slot
        except _Unfed as unfed:
            needs = "needs variables that are neither its inputs, nor weights, nor computed"
            reason = f"the entry point {signature!r} {needs}:{bullets(sorted(unfed.names))}"
            return self.g.one("fail", reason, ()).slot

    def _outermost(self, place: Place, op: Operator) -> None:
        reads, writes = self.variables.used_by(place)
        start, fresh = len(self.g.steps), {name for name in writes if name not in self.scope}
        # An input may be a variable in the middle of the graph. Then the caller's value stands.
        self.unread_inputs.difference_update(reads)
        given = {name: self.scope[name] for name in self.unread_inputs.intersection(writes)}
        try:
            self._operator(place, op)
        except _Unfed as unfed:
            del self.g.steps[start:]
            self.scope = ChainMap(self.scope.maps[-1])
            self.scope.update(dict.fromkeys(writes, unfed))
            self._refuse(place, op, [], 0)
        if op.type not in CONTROL_FLOW:
            self.scope.update(given)
        self.unread_inputs.difference_update(given)
        if op.type not in _SEE_ONLY_SIZES and not self.varying.isdisjoint(reads):
            self.varying.update(writes)
        for name in writes:
            # What a branch sets has a value only once the graph has selected it.
            is_set = op.type != "conditional_block" or name not in fresh
            if name in self.results or (name in self.varying and is_set):
                self._note_point(name)

    def _note_point(self, name: str) -> None:
        value, declared = self.scope[name], self.variables.graph.blocks[0].variables.get(name)
        self.points.pop(name, None)
        if isinstance(value, Value) and declared and declared.dtype:
            shape, dtype = value.type  # Paddle declares some results wrongly
            shape = declared.shape if shape is None or len(shape) == len(declared.shape) else shape
            self.points[name] = Point(value.slot, shape, dtype or declared.dtype)

    def _operator(self, place: Place, op: Operator) -> None:
        self.g.source = f"the operator {op.type} (block {place[0]}, number {place[1]})"
        if op.type == "feed":
            for name in op.outputs.get("Out", ()) if place in self.refused else ():
                operands = [self._read(name)] if name in self.scope else []
                (self.scope[name],) = self._refuse(place, op, operands, 1)
        elif place in self.refused:
            reads, writes = self.variables.used_by(place)
            # In the order of Paddle 3's operators, which take the data before its scales and the like.
            data = self.variables.keys(chain(*(op.inputs.get(slot, ()) for slot in _DATA_SLOTS)), place[0])
            names = [name for name in (*data, *reads) if "sub_block" not in op.attrs or name in self.scope]
            operands = [self.g.dense(self._read(name)) for name in dict.fromkeys(names)]
            for name, value in zip(writes, self._refuse(place, op, operands, len(writes)), strict=True):
                self._write(name, value)
        elif op.type in CONTROL_FLOW:
            self._block_operator(place, op)
        elif op.type != "fetch":
            self._by_rule(place, op, RULES[op.type])

    def _refuse(self, place: Place, op: Operator, operands: list[Value], count: int) -> tuple[Value, ...]:
        """A step for each feature that cannot run, each of which the results depend on."""
        results: tuple[Value, ...] = ()
        for feature in self._features(place, op):
            results = self.g.step("unsupported", [feature, [*operands, *results]], count)
        return results

    def _features(self, place: Place, op: Operator) -> list[str]:
        """What cannot run, of an operator and of its block."""
        graph, block = self.variables.graph, op.attrs.get("sub_block")
        places = [place, *(dict(reachable_operators(graph, block)) if block else ())]
        return sorted(chain(*(self.refused.get(each, ()) for each in places)))

    def _by_rule(self, place: Place, op: Operator, rule: Rule) -> None:
        g, block = self.g, place[0]
        inputs = [self._inputs(slot, op.inputs.get(slot.name, ()), block) for slot in rule.inputs]
        names = [self.variables.keys(op.outputs.get(slot.name, ()), block) for slot in rule.outputs]
        sources = self.variables.keys(op.inputs.get(rule.inputs[0].name, ())[:1], block) if inputs else ()
        first = self._read(sources[0]) if sources else None
        if op.type == "write_to_array":
            inputs.append(self._read(names[0][0]))
        start = self.g.value(Type()).slot
        try:
            settings = self._settings(op, rule, block)
            settings.on_a_list = bool(sources) and self.variables.declared(sources[0]).is_list
            settings.declared_dtype = self.variables.type_of(names[0][0]).dtype if names[0] else None
            returned = rule.spell(g, settings, inputs)
            pairs = self._paired(rule, names, returned if len(names) > 1 else [returned])
        except MALFORMED as error:
            reads, writes = self.variables.used_by(place)
            failed = g.step("fail", [str(error), list(map(self._read, reads))], len(writes))
            pairs, first = list(zip(writes, failed, strict=True)), None
        for name, value in pairs:
            if self.variables.declared(name).is_list:
                self.scope[name] = value
                continue
            rows = g.dense(value)
            rows = rows if rows.slot > start and rows.slot not in self.names else g.alias(rows)
            if op.type != "select_input" and not (first and (first.type.shape == () or settings.on_a_list)):
                rows = self._with_an_axis(name, rows)
            like = value if g.is_ragged(value) else first if rule.passes_lod else None
            self._write(name, rows, like)

    def _inputs(self, slot: Slot, names: Sequence[str], block: int) -> Any:
        values = list(map(self._read, self.variables.keys(names, block)))
        values = values if slot.sees_lod else list(map(self.g.dense, values))
        return values if slot.many else values[0] if values else None

    def _settings(self, op: Operator, rule: Rule, block: int) -> Settings:
        settings = rule.settings(op)
        computed = {name: item for name, item in vars(settings).items() if type(item) is Computed}
        for name, item in computed.items():
            values = [self.g.dense(self._read(key)) for key in self.variables.keys(item.names, block)]
            setattr(settings, name, self._computed(name, rule.attributes[name], values))
        return settings

    def _computed(self, name: str, attribute: Attribute, values: list[Value]) -> Any:
        """With numbers in the place of the tensors that are constants."""
        items: list[Any] = [*chain(*(self.g.numbers_in(value) or [value] for value in values))]
        if Value in map(type, items):
            return items[0] if len(values) == 1 else tuple(items)
        if not attribute.is_list and len(items) != 1:
            raise ValueError(f"its {name} must be one number")
        known = tuple(items) if attribute.is_list else items[0]
        if not attribute.accepts(known):
            raise ValueError(f"its {name} cannot be {known!r:.60}")
        return known

    def _paired(self, rule: Rule, names: list[tuple[str, ...]], returned: Any) -> list[tuple[str, Value]]:
        """A spelling's results under their variables' names. An optional output may have none."""
        pairs: list[tuple[str, Value]] = []
        for slot, keys, found in zip(rule.outputs, names, returned, strict=True):
            if keys and slot.many:
                pairs += zip(
                    keys, self.g.parts(found, len(keys)) if isinstance(found, Value) else found, strict=True
                )
            elif keys:
                pairs.append((keys[0], found))
        return pairs

    def _with_an_axis(self, name: str, value: Value) -> Value:
        """Before Paddle 2.5, what has no axes today had one, of size 1. The declaration tells."""
        shape, declared = value.type.shape, self.variables.type_of(name).shape
        if (
            len(declared or ()) > 1 and self.variables.release >= _HAS_NO_AXES
        ):  # det declares its input's shape
            return value
        lacks_one = (shape == () and declared != ()) or (shape is None and len(declared or ()) == 1)
        return self.g.one("flatten", value, 0, -1) if lacks_one else value

    def _block_operator(self, place: Place, op: Operator) -> None:
        g, names, source = self.g, self.variables.used_by(place)[1], self.g.source
        (key,) = self.variables.keys(op.inputs[RULES[op.type].inputs[0].name], place[0])
        condition, before = g.dense(self._read(key)), list(map(self._earlier, names))
        is_loop = op.type == "while"
        if is_loop and key not in names and not self._features(place, op):
            block = op.attrs["sub_block"]
            raise DecodeError(f"the loop in block {block} of the Fluid graph never changes its condition")
        self.scope = self.scope.new_child()
        with g.inner_steps() as steps:
            carried = [g.value(value.type) for value in before] if is_loop else []
            self._take(names if is_loop else (), carried, carried)
            inner = op.attrs["sub_block"]
            for at, each in enumerate(self.variables.graph.blocks[inner].ops):
                self._operator((inner, at), each)
            after = list(map(self._read, names))
            outputs = [g.dense(self._read(key)), *after] if is_loop else after
        self.scope, g.source = self.scope.parents, source
        body = Block(_slots(carried), tuple(steps), _slots(outputs))
        if is_loop:
            results = g.step("while", [condition, before], len(names), (body,))
        else:
            results = g.step("if", [condition], len(names), (body, Block((), (), _slots(before))))
        self._take(names, results, after)

    def _take(self, names: Sequence[str], values: Sequence[Value], likes: Sequence[Value]) -> None:
        """Values that cross the edge of a block. What a variable held before may be a stand-in."""
        for name, value, like in zip(names, values, likes, strict=True):
            declared = self.variables.type_of(name)
            self.g.types[value.slot] = like.type if declared.shape is None else declared
            self.scope[name] = value
            if self.g.has_ragged and not self.variables.declared(name).is_list:
                self.g.mark_ragged(value)

    def _earlier(self, name: str) -> Value:
        try:
            return self._read(name)
        except _Unfed:
            return self.g.one("unset", name)

    def _read(self, name: str) -> Value:
        value = self.scope.get(name)
        if value is None and name in self.stored:
            if name not in self.tensors:
                self.tensors[name] = self.g.value(self.stored[name])
            return self.tensors[name]
        if value is None and self.variables.is_list(name):
            value = self.scope[name] = self.g.one("create_array")
        if not isinstance(value, Value):
            raise _Unfed(value.names if value else [name])
        return value

    def _write(self, name: str, rows: Value, like: Value | None = None) -> None:
        self._refine(rows, name)
        self.names[rows.slot] = name
        self.scope[name] = self.g.like(rows, like) if like else rows

    def _refine(self, value: Value, name: str) -> None:
        """The declaration gives the sizes, and a rank or a dtype that could not be inferred."""
        (shape, dtype), declared = value.type, self.variables.type_of(name)
        if shape is None or (declared.shape is not None and len(declared.shape) == len(shape)):
            shape = declared.shape
        self.g.types[value.slot] = Type(shape, dtype or declared.dtype)


def _slots(values: Iterable[Value]) -> tuple[int, ...]:
    return tuple(value.slot for value in values)
