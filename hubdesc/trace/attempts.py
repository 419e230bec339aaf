"""Finds a program for each mode of a method. Of the ways to trace it, the check decides which is right."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from hubdesc.descriptor.specs import Signature, TensorSpec
from hubdesc.errors import EncodeError, UnsupportedError
from hubdesc.graph.program import MODES, Block, Graph, Program
from hubdesc.graph.stored import read_stored, write_graph
from hubdesc.trace.check import Checker
from hubdesc.trace.entries import Entry
from hubdesc.trace.interrupts import Interrupts
from hubdesc.trace.patches.rewriting import Rewriter
from hubdesc.trace.patches.traced_values import EndlessIteration
from hubdesc.trace.refusals import in_brief, raised_at
from hubdesc.trace.snapshot import Snapshot
from hubdesc.trace.trace import TensorNames, enter_mode, trace

_MOST_SPARED = 2


@dataclass
class Attempts:
    model: Any
    snapshot: Snapshot
    names: TensorNames
    interrupts: Interrupts
    rewriter: Rewriter = field(default_factory=Rewriter)
    doubts: list[str] = field(default_factory=list)
    checkers: list[Checker] = field(default_factory=list)  # of the programs that passed

    def signature(self, entry: Entry) -> tuple[Signature, dict[str, Program]]:
        try:
            evaluating, outputs = self._program(entry, "eval")
        except EncodeError as error:
            own, cause = self._models_error(entry, "eval"), error.__cause__
            if own is None or cause is None or (type(own), raised_at(own)) != (type(cause), raised_at(cause)):
                raise
            raise EncodeError(
                f"{entry.subject} fails on the inputs of input_spec, traced or not: {in_brief(own)}"
                + raised_at(own),
                hint="Check their number, shapes and dtypes.",
            ) from own
        try:
            training = self._program(entry, "train")[0]
        except (EncodeError, UnsupportedError):
            if (own := self._models_error(entry, "train")) is None:
                raise
            training = self._without_training(entry, own)
        return Signature(inputs=entry.inputs, outputs=outputs), {"eval": evaluating, "train": training}

    def _program(self, entry: Entry, mode: str) -> tuple[Program, tuple[TensorSpec, ...]]:
        errors: list[EncodeError] = []
        rewriter: Rewriter | None = self.rewriter
        while True:
            try:
                return self._attempt(entry, mode, rewriter)
            except EncodeError as error:
                errors.append(error)
            except UnsupportedError:
                if not errors:
                    raise
                break
            cause = errors[-1].__cause__
            if rewriter is None or isinstance(cause, EndlessIteration):
                break
            # The rewriting may be at fault: spare the function that failed, and at last all of them.
            rewriter = rewriter.sparing_suspect(cause) if len(errors) <= _MOST_SPARED else None
        raise errors[0]

    def _attempt(
        self, entry: Entry, mode: str, rewriter: Rewriter | None
    ) -> tuple[Program, tuple[TensorSpec, ...]]:
        self.interrupts.check()
        self.snapshot.restore()
        enter_mode(self.model, self.snapshot.layers, mode)
        program, outputs = trace(self.model, self.snapshot.layers, entry, mode, self.names, rewriter)
        self.interrupts.check()
        checker = Checker(self.model, entry, mode, self.snapshot, self.names)
        stored = write_graph(Graph({entry.method: dict.fromkeys(MODES, program)}))
        checker.check(read_stored(stored).programs[entry.method][mode])  # as a reader will get it
        self.doubts += checker.doubts
        self.checkers.append(checker)
        return program, outputs

    def _models_error(self, entry: Entry, mode: str) -> Exception | None:
        self.interrupts.check()
        known = [arrays for each in self.checkers if each.entry is entry for arrays in each.samples[:1]]
        return Checker(self.model, entry, mode, self.snapshot, self.names).error_without_tracing(known)

    def _without_training(self, entry: Entry, error: Exception) -> Program:
        """A detector, say, needs labels in train mode. What runs before it raises can still be cut out."""
        self.doubts.append(
            f"{entry.subject} does not run in train mode on the inputs of input_spec, so neither will the "
            f"loaded layer ({in_brief(error)})"
        )
        try:
            program = self._program(replace(entry, until_error=True), "train")[0]
        except (EncodeError, UnsupportedError):
            program = Program(Block(tuple(range(len(entry.inputs))), (), ()), {}, {})
        reason = f"{type(error).__name__}: {error}" if isinstance(error, KeyError) else type(error).__name__
        body = replace(program.body, outputs=())
        return replace(program, body=body, takes=entry.takes, returns=None, refusal=reason)
