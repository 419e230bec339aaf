"""Which of a descriptor's entries fit a model, from names, shapes and dtypes alone."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from hubdesc.descriptor.dtypes import Shape, is_floating
from hubdesc.descriptor.editing import check_ties
from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.descriptor.report import Report, grouped
from hubdesc.descriptor.specs import ParamSpec, VarSpec
from hubdesc.errors import MismatchError, bullets
from hubdesc.model.converting import Converted
from hubdesc.model.filling import AS_STORED, Conversion
from hubdesc.model.internals import scope_values
from hubdesc.model.models import ModelView
from hubdesc.model.naming import Adaptation, Naming
from hubdesc.model.tensors import dtype_name


def refuse(reasons: Mapping[str, str], problem: str, hint: str, file: str | None = None) -> None:
    """Raise if there are reasons, each under the name that it concerns."""
    if reasons:
        message = f"{problem}, so the model was not changed:" + bullets(grouped(reasons))
        raise MismatchError(message, mismatched=reasons, hint=hint, file=file)


@dataclass(frozen=True, kw_only=True)
class Pairing:
    """Where a restore puts each stored tensor, for whatever must follow it, as an optimizer's state does.

    Tied aliases are listed like any other name. A stored name that `names` lacks is not used.
    """

    names: Mapping[str, str]  # stored name to the model's, for each tensor that is filled
    # The rest are the model's names.
    skipped: frozenset[str] = frozenset()  # they keep what they have: excluded, missing or mismatched
    resized: frozenset[str] = frozenset()
    transposed: frozenset[str] = frozenset()
    cast: frozenset[str] = frozenset()


class Fit:
    """Everything here goes by the model's names, but for `unexpected`."""

    def __init__(
        self, desc: ModuleDesc, view: ModelView, adaptation: Adaptation, converted: Converted | None = None
    ) -> None:
        check_ties(desc)
        self.desc, self.view, self.adaptation = desc, view, adaptation
        self.converted = converted or Converted()
        self.naming = Naming(desc, view, adaptation, self.converted)
        self.values: dict[str, Conversion] = {}  # the tensors that take values
        self.params: dict[str, ParamSpec] = {}  # and those that take attributes
        self.variables: dict[str, VarSpec] = {}
        self.other_layouts: dict[str, tuple[Shape, str]] = {}  # the stored one of each misfit
        self.lacking_additions: list[str] = []
        self.disagreeing: list[list[str]] = []  # tied names that were rejected once their values were read
        self._missing: list[str] = []
        self._unexpected: list[str] = []
        self._mismatched: dict[str, str] = {}
        self._parts = view.share.parts
        self._match_params()
        self._match_variables()
        for name, reason in self.naming.refusals.items():
            if name in self.naming.sources:
                self._mismatched.pop(name, None)
                self.reject([name], reason)
        for name in self._parts.keys() & self.values.keys() if self._parts else ():
            self.values[name] = self.values[name]._replace(part=self._parts[name])

    def _match_params(self) -> None:
        view, naming, attributes = self.view, self.naming, self.adaptation.attributes
        is_plain = attributes and view.holds_clips and not naming.transposed and not self._parts
        for name, param in view.parameters.items():
            spec = naming.params.get(name)
            if (
                is_plain
                and spec
                and tuple(param.shape) == spec.shape
                and dtype_name(param.dtype) == spec.dtype
            ):
                self.values[name], self.params[name] = AS_STORED, spec  # the usual case, without a call
            elif spec is None:
                variable = naming.variables.get(name)
                if variable is None:
                    self._missing.append(name)
                elif attributes or variable.shape is None:
                    self.reject([name], "a parameter in the model, but not in the descriptor")
                else:
                    self._take_values(name, variable)
            elif self._take_values(name, spec) and attributes:
                self.params[name] = spec
                if spec.clip is not None and not view.holds_clips:
                    self.reject([name], "it has a clip, which a PIR value cannot hold")
        for name, spec in naming.params.items() if len(self.params) < len(naming.params) else ():
            if name in view.parameters:
                continue
            if name not in view.variables:
                self._lacks(name)
            elif name in view.stored and (spec.unrecorded or not attributes):
                # A file without attributes cannot tell a buffer from a parameter.
                self._take_values(name, spec)
            else:
                kind = "a buffer" if name in view.stored else "not persistable"
                self.reject([name], f"a parameter in the descriptor, but {kind} in the model")

    def _match_variables(self) -> None:
        """On a Layer, what has no stored values need not be on both sides: `forward` may add it."""
        view, naming = self.view, self.naming
        for name in view.variables:
            if name in view.parameters or name in naming.params:
                continue  # a parameter's variable goes with the parameter
            spec = naming.variables.get(name)
            if name in view.additions.tensors and (spec is None or spec.shape is None):
                self.lacking_additions += [] if name in naming.excluded else [name]
            elif spec is not None:
                self._match_variable(name, spec)
            elif naming.compares_graphs or name in view.stored:
                self._missing.append(name)
        for name in naming.variables:
            known = name in view.variables or name in view.parameters or name in naming.params
            if not known and naming.is_needed(naming.sources[name]):
                self._lacks(name)

    def _lacks(self, name: str) -> None:
        """What belongs to another stage of a pipeline is for that stage to judge."""
        if not name.startswith(self.view.share.elsewhere):
            self._unexpected.append(name if name in self.naming.derived else self.naming.sources[name])

    def _match_variable(self, name: str, spec: VarSpec) -> None:
        view, live = self.view, self.view.variable_spec(name)
        has_values = name in view.stored, spec.shape is not None
        # An export stores every buffer that it reads, persistable or not.
        is_either = name in view.additions.tensors or self.naming.sources[name] in self.desc.internal_names
        if live.persistable != spec.persistable and any(has_values) and not is_either:
            self.reject([name], f"persistable in the {'model' if live.persistable else 'descriptor'} only")
        elif self.naming.compares_graphs and live.block_id != spec.block_id:
            self.reject([name], f"in block {live.block_id} of the model, stored as in {spec.block_id}")
        elif all(has_values):
            self._take_values(name, spec)
        if self.adaptation.attributes and name not in self._mismatched:
            self.variables[name] = spec

    def _take_values(self, name: str, spec: ParamSpec | VarSpec) -> bool:
        shape, dtype = self.view.layout(name)
        if self._parts and name in self._parts:
            shape = self._parts[name].shape
        transposed = name in self.naming.transposed and len(shape) == 2
        if shape == spec.shape and dtype == spec.dtype and not transposed:
            self.values[name] = AS_STORED
            return True
        stored_shape, stored_dtype = (spec.shape or ())[:: -1 if transposed else 1], spec.dtype or ""
        may_resize = name in self.naming.resizable and len(shape) == len(stored_shape)
        may_cast = self.adaptation.cast and is_floating(dtype) and is_floating(stored_dtype)
        if (shape != stored_shape and not may_resize) or (dtype != stored_dtype and not may_cast):
            self.other_layouts[name] = stored_shape, stored_dtype
            stored = f"{stored_dtype} {list(stored_shape)}{' after transposing' * transposed}"
            self.reject([name], f"{dtype} {list(shape)} in the model, stored as {stored}")
        elif shape != stored_shape and self.view.is_program and scope_values(name) is None:
            self.reject([name], "it has no values to keep when it is resized; run the startup program first")
        else:
            self.values[name] = Conversion(
                transposed, None if shape == stored_shape else shape, None if dtype == stored_dtype else dtype
            )
        return name in self.values

    def reject(self, names: Iterable[str], reason: str) -> None:
        for name in names:
            self._mismatched.setdefault(name, reason)
            for table in (self.values, self.params, self.variables):
                table.pop(name, None)

    def tied_groups(self, ties: Mapping[str, str]) -> list[list[str]]:
        """The groups of two or more names with fitting values that `ties` joins."""
        groups: dict[str, list[str]] = {}
        for alias, first in ties.items():
            groups.setdefault(first, [first]).append(alias)
        fitting = ([name for name in group if name in self.values] for group in groups.values())
        return [group for group in fitting if len(group) > 1]

    def require_same_ties(self) -> None:
        sides = (self.naming.ties, self.view.ties, "descriptor"), (self.view.ties, self.naming.ties, "model")
        broken = [
            (group, f"{' and '.join(group)} are tied in the {side} only")
            for ties, others, side in sides
            for group in self.tied_groups(ties)
            if len({others.get(name, name) for name in group}) > 1
        ]
        for group, reason in broken:
            self.reject(group, reason)

    def report(self) -> Report:
        """A name is not missing if its tensor fits under another."""
        covered = self.view.with_tied(self.values) | self.naming.excluded if self._missing else set()
        missing = tuple(name for name in self._missing if name not in covered)
        return Report(missing, tuple(self._unexpected), tuple(self._mismatched), reasons=self._mismatched)
