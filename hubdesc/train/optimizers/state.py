"""An optimizer's accumulators, master weights and history, under structured names."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import paddle

from hubdesc.descriptor.optimizers.checking import check_history
from hubdesc.descriptor.optimizers.kinds import MASTER_WEIGHT
from hubdesc.descriptor.optimizers.stored import Stored, state_key
from hubdesc.errors import EncodeError, MismatchError, bullets
from hubdesc.formats.weights import Weights
from hubdesc.model.clips.internals import gradient_of
from hubdesc.model.internals import adopt, has_values, ranks
from hubdesc.model.parts import Part, state_part
from hubdesc.model.tensors import Array, dtype_name, overwrite, to_tensor
from hubdesc.train import internals
from hubdesc.train.optimizers.following import Source
from hubdesc.train.optimizers.inert import Writer, with_tensors


def collect_state(optimizer: Any, held: Mapping[str, Any]) -> dict[str, Any]:
    """The tensors of the `held` parameters, by key."""
    slots = {name: internals.state_of(optimizer, param) for name, param in held.items()}
    if waiting := internals.waiting_state(optimizer):
        _add_waiting(optimizer, held, slots, waiting)
    return {state_key(name, slot): own[slot] for name, own in slots.items() for slot in sorted(own)}


def _add_waiting(
    optimizer: Any, held: Mapping[str, Any], slots: dict[str, dict[str, Any]], waiting: dict[str, Any]
) -> None:
    """Paddle's `set_state_dict` only sets its tensors aside until a parameter's next step."""
    unstepped = {name: param for name, param in held.items() if slots[name].keys() <= {MASTER_WEIGHT}}
    draft = internals.draft_with_new_state(optimizer, list(unstepped.values()))
    for name, param in unstepped.items():
        blank = internals.state_of(draft, param)
        blank.pop(MASTER_WEIGHT, None)
        if all(tensor.name in waiting for tensor in blank.values()):
            slots[name] |= {slot: waiting.pop(t.name) for slot, t in blank.items()}
    if waiting:
        raise EncodeError(
            "set_state_dict gave the optimizer state that fits none of its parameters:" + bullets([*waiting])
        )


def filled_draft(source: Source, optimizer: Any, params: Mapping[str, Any], parts: Mapping[str, Part]) -> Any:
    """A copy of the optimizer with the stored state of `params`, for `adopt_state`."""
    stored = source.stored
    stepped = {name: param for name, param in params.items() if name in stored.slots}
    _check_batch_num(source, optimizer, stepped)
    try:
        draft = internals.draft_with_new_state(optimizer, list(stepped.values()))
    except (ArithmeticError, TypeError, ValueError) as error:
        raise MismatchError(f"the optimizer cannot make its state: {error!r}", path=stored.path) from error
    problems = {}
    for name, param in stepped.items():
        blank = internals.state_of(draft, param)
        readers = source.readers(name, blank)
        if blank.keys() != readers.keys():
            problems[name] = (
                f"has {sorted(readers)} stored, but {type(optimizer).__name__} needs {sorted(blank)}"
            )
            continue
        for slot, tensor in blank.items():
            array = readers[slot](dtype_name(tensor.dtype))
            has = f"{array.dtype.name}{list(array.shape)}"
            part = state_part(parts.get(name), slot, tensor)
            needs = f"{dtype_name(tensor.dtype)}{list(part.shape if part else tensor.shape)}"
            if has != needs:
                problems[name] = f"has {slot} stored as {has}, but needs {needs}"
            elif part is None:
                adopt(tensor, to_tensor(array, tensor.place))
            else:
                fill_part(tensor, array, part)
            del array  # before the next is read
    if problems:
        raise MismatchError(
            "the stored state does not fit the optimizer:" + bullets(problems),
            path=stored.path,
            mismatched=problems,
            hint="The class, shapes, dtypes and settings such as multi_precision must be as saved.",
        )
    return draft


def fill_part(tensor: Any, whole: Array, part: Part | None) -> None:
    if part is None:
        overwrite(tensor, whole)
    elif part.block is not None:
        overwrite(ranks.local_value(tensor) if tensor.is_dist() else tensor, part.of(whole))


def _check_batch_num(source: Source, optimizer: Any, stepped: Mapping[str, Any]) -> None:
    """ASGD allocates `batch_num` copies of each parameter, so check it before it does."""
    if isinstance(optimizer, paddle.optimizer.ASGD):
        batch_num = internals.argument_of(optimizer, "batch_num")
        for name in stepped:
            keys = source.stored.slots[name].values()
            if not any(source.arrays.locations[key].shape[:1] == (batch_num,) for key in keys):
                problem = f"the stored state is not that of ASGD with batch_num={batch_num}"
                raise MismatchError(problem, mismatched=[name])


def with_gradient(held: Mapping[str, Any]) -> list[str]:
    """`clear_grad` leaves zeros. A step updates an unused parameter with those, but not without."""
    gradients = {name: gradient_of(param) for name, param in held.items() if param.trainable}
    return [name for name, found in gradients.items() if found is not None and not found.is_selected_rows()]


def reset_gradients(zeroed: Collection[str], params: Mapping[str, Any]) -> None:
    """Zeros where the saved parameter had a gradient, and none elsewhere."""
    for name, param in params.items():
        param.clear_gradient(False)
        is_here = not param.is_dist() or has_values(param)
        if name in zeroed and param.trainable and is_here:
            with paddle.no_grad():
                zeros = (
                    paddle.zeros_like(param) if param.is_dist() else paddle.zeros(param.shape, param.dtype)
                )
            internals.set_gradient(param, zeros)
            param.clear_gradient()


def describe_history(optimizer: Any, writer: Writer) -> Any:
    """LBFGS has no accumulators, but one history over all its parameters."""
    if not isinstance(optimizer, paddle.optimizer.LBFGS):
        return {}
    # "al" is scratch space, which a step makes anew.
    return writer.state({key: value for key, value in optimizer.state.items() if key != "al"}, "state")


def read_history(stored: Stored, arrays: Weights, params: Sequence[Any]) -> dict[str, Any]:
    size = sum(math.prod(param.shape) for param in params)
    return defaultdict(dict, with_tensors(check_history(stored, arrays.locations, size), arrays))
