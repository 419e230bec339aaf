"""The variables of a Fluid graph, each under one name, and the operators that read and write them."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import chain

from hubdesc.errors import DecodeError
from hubdesc.graph.fluid.rules import RULES
from hubdesc.graph.fluid.source import FluidGraph, Variable
from hubdesc.graph.fluid.support import CONTROL_FLOW, Place
from hubdesc.graph.program import Type

Keys = tuple[str, ...]

_FIRST_WITH_0D = 2_004_000  # before it, a declared shape without axes is an unknown one


class Variables:
    """A variable's key is its name in the descriptor: "name@2" for one of block 2 that hides another."""

    def __init__(self, graph: FluidGraph) -> None:
        self.graph = graph
        self.release = next((op.release for op in graph.blocks[0].ops), 0)
        self._keys: list[dict[str, str]] = [{} for _ in graph.blocks]
        self._declared: dict[str, Variable] = {}
        self._used: dict[Place, tuple[Keys, Keys]] = {}
        names = {name for block in graph.blocks for name in block.variables}
        for index, block in enumerate(graph.blocks):
            for name, variable in block.variables.items():
                key = f"{name}@{index}" if name in self._declared and not variable.persistable else name
                if key != name and key in names:
                    raise DecodeError(f"the Fluid graph has two variables that go by the name {key!r}")
                self._keys[index][name] = key
                self._declared.setdefault(key, variable)

    def keys(self, names: Iterable[str], block: int) -> Keys:
        """Of the variables that these names mean in a block."""
        own = self._keys[block]
        return tuple([own.get(name) or self._key(name, block) for name in names])

    def _key(self, name: str, block: int) -> str:
        while block >= 0 and name not in self._keys[block]:
            block = self.graph.blocks[block].parent
        if block < 0:
            raise DecodeError(f"the Fluid graph uses the variable {name!r}, but does not declare it")
        return self._keys[block][name]

    def declared(self, key: str) -> Variable:
        return self._declared[key]

    def is_list(self, key: str) -> bool:
        return key in self._declared and self._declared[key].is_list

    def type_of(self, key: str) -> Type:
        variable = self._declared[key]
        has_rank = variable.dtype and (variable.shape or self.release >= _FIRST_WITH_0D)
        return Type(variable.shape if has_rank else None, variable.dtype)

    def used_by(self, place: Place) -> tuple[Keys, Keys]:
        """What an operator reads and writes, with what its block does to the variables outside."""
        if place not in self._used:
            self._used[place] = self._find_uses(place)
        return self._used[place]

    def _find_uses(self, place: Place) -> tuple[Keys, Keys]:
        block, op = place[0], self.graph.blocks[place[0]].ops[place[1]]
        if op.type in ("feed", "fetch"):
            return (), ()
        rule = RULES.get(op.type)
        outputs = (op.outputs.get(slot.name, ()) for slot in rule.outputs) if rule else op.outputs.values()
        # A block's own lists of what it reads and writes can be stale, so the block itself is asked.
        read = op.inputs.get(rule.inputs[0].name, ()) if rule and op.type in CONTROL_FLOW else op.reads
        reads, writes = self.keys(read, block), self.keys(chain(*outputs), block)
        if op.type == "write_to_array":
            reads += writes
        if "sub_block" in op.attrs:
            inner = op.attrs["sub_block"]
            local = {key for key in self._keys[inner].values() if not self._declared[key].persistable}
            uses = [self.used_by((inner, at)) for at in range(len(self.graph.blocks[inner].ops))]
            changed = sorted({key for _, each in uses for key in each} - local)
            reads += tuple(sorted({key for each, _ in uses for key in each} - local))
            writes += tuple(changed)
        return reads, tuple(dict.fromkeys(writes))
