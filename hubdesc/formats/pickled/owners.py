"""Which network of a checkpoint each of its optimizers trained."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from hubdesc.formats.pickled.arrays import StoredArray
from hubdesc.formats.pickled.optimizer import parameters_in

Tensors = Mapping[str, StoredArray]

_AVERAGED = re.compile(r"(?<![a-z])(ema|swa|avg|averaged?)(?![a-z])|(?<![A-Z])(EMA|Ema|SWA)(?![a-z])")
_FILLERS = re.compile(r"opt(im(izer)?)?s?|net(work)?s?|models?|state|dict|[\W_]")
_STATISTICS = ("_mean", "_variance")
_NUMBERED = re.compile(r"(.+)_(\d{1,18})\.([wb])_\d+")


def is_named_after(optimizer: str, network: str) -> bool:
    """As `optimG` is after `netG`, and `maker_optimizer` after `maker`."""
    stems = {_FILLERS.sub("", key.lower()) for key in (optimizer, network)}
    return len(stems) == 1 and stems != {""}


def own_optimizers(
    key: str, networks: Mapping[str, Tensors], optimizers: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, str]]:
    """The optimizers that are not other networks', and the internal names that only they reveal."""
    trained = {name: tensors for name, tensors in networks.items() if not _AVERAGED.search(name)} or networks
    if key in networks and key not in trained:
        return {}, {}
    own, pairings = {}, []
    for name, state in optimizers.items():
        parameters = parameters_in(state, lambda item: type(item) is StoredArray)
        fitting = {
            each: pairs
            for each, tensors in trained.items()
            if (pairs := _pairs(tensors, parameters)) is not None
        }
        owners = [each for each in fitting if is_named_after(name, each)] or list(fitting)
        if key in owners or not owners or key not in networks:
            own[name] = state
        if owners == [key] and fitting[key]:
            pairings.append(fitting[key])
    return own, pairings[0] if len(pairings) == 1 else {}


def _pairs(tensors: Tensors, parameters: Tensors) -> dict[str, str] | None:
    """None if the parameters are not this network's, and else the internal names that it lacks."""
    if not parameters or not parameters.keys().isdisjoint(a.name or name for name, a in tensors.items()):
        return {}
    return None if any(array.name for array in tensors.values()) else _by_order(tensors, parameters)


def _by_order(tensors: Tensors, parameters: Tensors) -> dict[str, str] | None:
    """Without a name table, the state must list all parameters, in the network's order and by number."""
    names = [name for name in tensors if name.rpartition(".")[2] not in _STATISTICS]
    if [tensors[name].location.shape for name in names] != [a.location.shape for a in parameters.values()]:
        return None
    pairs = dict(zip(names, parameters, strict=True))
    numbers = defaultdict(list)
    for name, internal in pairs.items():
        found = _NUMBERED.fullmatch(internal)
        if not found or (found[3] == "b") != ("bias" in name.rpartition(".")[2]):
            return None
        numbers[found[1], tensors[name].location.shape].append(int(found[2]))
    return pairs if all(each == sorted(each) for each in numbers.values()) else None
