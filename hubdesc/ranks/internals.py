"""Private Paddle APIs by which the ranks find and reach each other."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from paddle.base import core
from paddle.distributed.communication.group import _get_global_group
from paddle.distributed.fleet.utils.mix_precision_utils import MixPrecisionLayer

from hubdesc.model.internals import MODEL_WRAPPERS, Tensor


def groups_around(model: Any) -> list[Any]:
    """The process group of each wrapper whose ranks act together. None is that of all ranks."""
    groups = []
    while isinstance(model, MODEL_WRAPPERS):
        if not isinstance(model, MixPrecisionLayer):
            groups.append(getattr(model, "group", None))
        model = model._layers
    return groups


def count_in_store(key: str, amount: int) -> int:
    """Add to a number in the store through which the ranks found each other."""
    return int(core.create_or_get_global_tcp_store().add(key, amount))


def bare_all_gather(tensor: Tensor, group: Any, count: int) -> Callable[[], object]:
    """A call that another thread can make, whatever mode Paddle is in by then. Its results are dropped."""
    process_group = (group or _get_global_group()).process_group
    results = [tensor.clone() for _ in range(count)]
    return lambda: process_group.all_gather(results, tensor, True)
