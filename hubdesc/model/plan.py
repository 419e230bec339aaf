"""A restore of the model itself: a plan, which makes every check, and then the change."""

from __future__ import annotations

import contextlib
import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterable

import paddle

from hubdesc.descriptor.report import Report, mismatch
from hubdesc.descriptor.specs import stored_tensors
from hubdesc.errors import MismatchError, bullets, warn
from hubdesc.formats.contents import Contents
from hubdesc.formats.weights import Weights
from hubdesc.model import checks, filling, internals
from hubdesc.model.advice import advise
from hubdesc.model.attributes import plan_attributes, recompiling
from hubdesc.model.converting import Converted, run_convert
from hubdesc.model.filling import AS_STORED, Target
from hubdesc.model.fitting import Fit, Pairing
from hubdesc.model.internals import Tensor
from hubdesc.model.lora import LoraPlan
from hubdesc.model.models import LayerView, ModelView
from hubdesc.model.naming import Adaptation
from hubdesc.model.plain_state import Handover
from hubdesc.values.registry import Registry

_SHOWN = 3
_NOT_STRICT = "With strict=False, what does not fit is skipped and keeps the values that it has now."


class Plan:
    """Making one changes nothing, and raises if the restore could not succeed."""

    def __init__(
        self,
        contents: Contents,
        view: ModelView,
        adaptation: Adaptation,
        *,
        strict: bool,
        registry: Registry | None,
        held: Iterable[Tensor],
        files: contextlib.ExitStack,
    ) -> None:
        """`held` are the optimizers' parameters. `files` keeps the checked weights open for the change."""
        converted = _converted(contents, adaptation, files)
        contents.require_intact()
        self.view = view
        self._fit = fit = Fit(contents.desc, view, adaptation, converted)
        weights = _with_derived(contents.weights, fit)
        targets = _targets(fit, weights)
        self._reader = reader = files.enter_context(weights.reader({t.source for t in targets.values()}))
        checks.require_codes_in_place(contents, fit, targets, reader)
        if view.is_program:
            fit.require_same_ties()
        checks.reject_disagreeing_ties(fit, targets, reader)
        if targets.keys() - fit.values.keys():
            targets = {name: target for name, target in targets.items() if name in fit.values}
        self._targets = targets.values()
        self._handover = Handover(fit, registry)

        report = fit.report()
        report = dataclasses.replace(report, unexpected=(*report.unexpected, *self._handover.unexpected))
        if (
            report != Report()
            or adaptation.resize is not None
            or adaptation.exclude is not None
            or converted.taken
        ):
            contents.require_whole()  # one rank's file may fill only a model that it fits exactly
        if strict and report != Report():
            raise mismatch(report, _NOT_STRICT, advise(fit))
        checks.require_shown_layout(fit, contents.label)
        division = contents.manifest.division if contents.manifest else None
        checks.require_same_order(division, fit)
        checks.require_finite_casts(targets, weights, reader)

        filled = view.with_tied(targets)
        self.report = dataclasses.replace(
            report, loaded=tuple(name for name in view.names_with_values() if name in filled)
        )
        has_same_stages = (division.stages if division else 1) == view.share.stages
        self.is_cut_alike = has_same_stages and not checks.cut_otherwise(division, fit)
        self._replacements = {} if view.is_program else _plan_ties(fit, held)
        self._set_attributes = plan_attributes(fit, registry, may_unfreeze=self._is_whole())
        self._lora = LoraPlan(fit, filled)
        self._handover.add_copies(view, targets, reader)

    def _is_whole(self) -> bool:
        """Whether the model is the saved one, and not one that takes a part of it, or has more."""
        fit = self._fit
        fills_all = len(self.report.loaded) + len(fit.lacking_additions) >= len(fit.view.names_with_values())
        is_resized = bool(fit.naming.resizable) and any(each.shape for each in fit.values.values())
        is_resized |= fit.converted.growth != 0
        return fills_all and not is_resized and not fit.naming.leaves_out and fit.report() == Report()

    def pairing(self) -> Pairing:
        fit = self._fit
        changed = [(name, conversion) for name, conversion in fit.values.items() if conversion != AS_STORED]
        names = {fit.naming.sources[name]: name for name in fit.values}
        remade = [name for name, each in fit.naming.derived.items() if each.is_new]
        return Pairing(
            names=names,
            skipped=frozenset(fit.view.names_with_values()) - fit.view.with_tied(names.values()),
            resized=frozenset([*remade, *(name for name, each in changed if each.shape is not None)]),
            transposed=frozenset(name for name, conversion in changed if conversion.transposed),
            cast=frozenset(name for name, conversion in changed if conversion.dtype),
        )

    def warn_of_surprises(self) -> None:
        """Before the first change, so that a warning that is turned into an error changes nothing."""
        fit = self._fit
        if not self.report.loaded:
            stored, own = list(stored_tensors(fit.desc)), fit.view.names_with_values()
            if own or (fit.desc.params and not fit.view.share.elsewhere):
                sides = f"The module has {_a_few(stored)}, and the model has {_a_few(own)}."
                warn(f"restore filled nothing. {sides}{advise(fit)}")
        if lacking := [*fit.lacking_additions, *self._handover.lacking]:
            message = "the module lacks these entries that state_dict() adds, so they are unchanged:"
            warn(message + bullets(lacking))

    def hand_over(self, agree: Callable[[], object]) -> None:
        """The first step of the change, and the only one that can refuse. It then undoes itself."""
        self._handover.carry_out(self._targets, self._reader, agree)

    def carry_out(self, set_optimizers: Callable[[], object]) -> list[str]:
        """The rest. Returns the tensors that stopped sharing their memory, as the stored values disagree."""
        parted = []
        with recompiling(self.view):
            if isinstance(self.view, LayerView):
                with self._lora.around_filling():
                    parted = self._fill_layer(self.view)
            else:
                filling.fill_scope(list(self._targets), self._reader)
            self._set_attributes()
        self._derive_again()
        set_optimizers()
        self._lora.switch_back()
        return parted

    def _fill_layer(self, view: LayerView) -> list[str]:
        targets = list(self._targets)
        tensors = {id(each.tensor): each for each in targets}
        parted = filling.fill_tensors(list(tensors.values()), self._reader)
        if self._replacements:
            view.replace(self._replacements)
            for key in self._replacements.keys() & tensors.keys():  # for a reference from outside the model
                internals.follow(tensors[key].tensor, self._replacements[key])
        if len(targets) < len(view.parameters) + len(view.stored):
            for name in view.names_with_values():
                internals.initialize(view.tensor(name))
        return parted

    def _derive_again(self) -> None:
        """A hook such as weight_norm's runs before each forward pass, but its weight may be read sooner."""
        names = set(self.report.loaded)
        for prefix, layer in self.view.named_layers() if paddle.in_dynamic_mode() else ():
            for hook in internals.deriving_hooks(layer):
                if any(prefix + key in names for key in internals.slots(layer)[0]):
                    internals.derive_again(layer, hook)


def _converted(contents: Contents, adaptation: Adaptation, files: contextlib.ExitStack) -> Converted:
    """The layout does not matter if `convert` leaves no tensor to it."""
    converted = Converted()
    if adaptation.convert:
        weights = contents.weights
        with weights.reader(weights) as reader:
            converted = run_convert(adaptation.convert, weights, reader.read, contents.desc.ties, files)
    if not converted.taken or len(converted.taken) < len(contents.weights):
        checks.require_known_layout(contents, adaptation)
    return converted


def _with_derived(stored: Weights, fit: Fit) -> Weights:
    if not fit.naming.derived:
        return stored
    locations = dict(stored.locations)
    for source, key, shape, dtype, change in fit.naming.derived.values():
        if change:
            locations[key] = locations[source].changed(change, shape, dtype)
    parts = (stored.relocated(locations), fit.converted.weights)
    return Weights.joined({key: (part, key) for part in parts if part for key in part})


def _targets(fit: Fit, weights: Weights) -> dict[str, Target]:
    """A PaddleHub descriptor also lists parameters that were pruned, and have no values."""
    keys, stored = fit.naming.keys, weights.locations.keys()
    tensors = fit.view.variables | fit.view.parameters
    return {
        name: Target(name, tensors[name], source, conversion)
        for name, conversion in fit.values.items()
        if (source := keys[name]) in stored
    }


def _plan_ties(fit: Fit, held: Iterable[Tensor]) -> dict[int, Tensor]:
    """From the id of each tensor that tying replaces to the tensor that takes its place."""
    view = fit.view
    replacements: dict[int, Tensor] = {}

    def survivor(tensor: Tensor) -> Tensor:
        while id(tensor) in replacements:
            tensor = replacements[id(tensor)]
        return tensor

    for first, *aliases in _groups_to_tie(fit):
        for alias in aliases:
            if survivor(view.tensor(alias)) is not survivor(view.tensor(first)):
                replacements[id(survivor(view.tensor(alias)))] = survivor(view.tensor(first))
    if replacements and (lost := replacements.keys() & map(id, held)):
        stranded = [name for name, tensor in view.parameters.items() if id(tensor) in lost]
        raise MismatchError(
            "tying would replace parameters that the optimizer holds:" + bullets(stranded),
            mismatched=stranded,
            hint="Tie them, or restore the model, before you build the optimizer.",
        )
    return {key: survivor(tensor) for key, tensor in replacements.items()}


def _groups_to_tie(fit: Fit) -> list[list[str]]:
    """Only names that end with the same values can be one tensor: not an embedding and its transpose.

    A weight file's ties are not made: there a student that began as a copy of its teacher looks tied to it.
    """
    groups = defaultdict(list)
    if fit.adaptation.attributes and fit.desc.has_attributes:
        for index, group in enumerate(fit.tied_groups(fit.naming.ties)):
            for name in group:
                is_param = name in fit.view.parameters
                groups[index, fit.naming.keys[name], fit.values[name], is_param].append(name)
    return list(groups.values())


def _a_few(names: list[str]) -> str:
    more = f" and {len(names) - _SHOWN} more" if names[_SHOWN:] else ""
    return ", ".join(map(repr, names[:_SHOWN])) + more if names else "no tensors"
