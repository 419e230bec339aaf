"""An optimizer's accumulators, master weights and history, under structured names."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import paddle

from hubdesc.errors import DecodeError, EncodeError, MismatchError, bullets
from hubdesc.live import compat
from hubdesc.live.compat import adopt
from hubdesc.live.optimizers.fields import (
    COUNT,
    NUMBER,
    Type,
    Writer,
    check_fields,
    either,
    list_of,
    optional,
    with_tensors,
)
from hubdesc.live.optimizers.stored import ROOT, Stored, state_key
from hubdesc.live.tensors import dtype_name, to_tensor


def collect_state(optimizer: Any, held: Mapping[str, Any]) -> dict[str, Any]:
    """The tensors of the `held` parameters, by key."""
    slots = {name: compat.state_of(optimizer, param) for name, param in held.items()}
    if waiting := compat.waiting_state(optimizer):
        _add_waiting(optimizer, held, slots, waiting)
    return {state_key(name, slot): own[slot] for name, own in slots.items() for slot in sorted(own)}


def _add_waiting(
    optimizer: Any, held: Mapping[str, Any], slots: dict[str, dict[str, Any]], waiting: dict[str, Any]
) -> None:
    """Paddle's `set_state_dict` only sets its tensors aside until a parameter's next step."""
    unstepped = {name: param for name, param in held.items() if slots[name].keys() <= {compat.MASTER_WEIGHT}}
    draft = compat.draft_with_new_state(optimizer, list(unstepped.values()))
    for name, param in unstepped.items():
        blank = compat.state_of(draft, param)
        blank.pop(compat.MASTER_WEIGHT, None)
        if all(tensor.name in waiting for tensor in blank.values()):
            slots[name] |= {slot: waiting.pop(t.name) for slot, t in blank.items()}
    if waiting:
        raise EncodeError(
            "set_state_dict gave the optimizer state that fits none of its parameters:" + bullets([*waiting])
        )


def filled_draft(stored: Stored, optimizer: Any, params: Mapping[str, Any]) -> Any:
    """A copy of the optimizer with the stored state of `params`, for `adopt_state`."""
    stepped = {name: param for name, param in params.items() if name in stored.slots}
    _check_batch_num(stored, optimizer, stepped)
    try:
        draft = compat.draft_with_new_state(optimizer, list(stepped.values()))
    except (ArithmeticError, TypeError, ValueError) as error:
        raise MismatchError(f"the optimizer cannot make its state: {error!r}", path=ROOT) from error
    problems = {}
    for name, param in stepped.items():
        blank, keys = compat.state_of(draft, param), stored.slots[name]
        if blank.keys() != keys.keys():
            problems[name] = f"has {sorted(keys)} stored, but needs {sorted(blank)}"
            continue
        for slot, tensor in blank.items():
            array = stored.arrays[keys[slot]]
            has, needs = (
                f"{array.dtype.name}{list(array.shape)}",
                f"{dtype_name(tensor.dtype)}{list(tensor.shape)}",
            )
            if has == needs:
                adopt(tensor, to_tensor(array, tensor.place))
            else:
                problems[name] = f"has {slot} stored as {has}, but needs {needs}"
    if problems:
        raise MismatchError(
            "the stored state does not fit the optimizer:" + bullets(problems),
            mismatched=problems,
            hint="Shapes and dtypes, and settings such as multi_precision and amsgrad, must be as saved.",
        )
    return draft


def _check_batch_num(stored: Stored, optimizer: Any, stepped: Mapping[str, Any]) -> None:
    """ASGD allocates `batch_num` copies of each parameter, so check it before it does."""
    if isinstance(optimizer, paddle.optimizer.ASGD):
        batch_num = compat.argument_of(optimizer, "batch_num")
        for name in stepped:
            key = stored.slots[name].get("y")
            if key is None or stored.arrays[key].shape[:1] != (batch_num,):
                raise MismatchError(f"the stored state is not for batch_num={batch_num}", mismatched=[name])


def with_gradient(held: Mapping[str, Any]) -> list[str]:
    """`clear_grad` leaves zeros. A step updates an unused parameter with those, but not without."""
    gradients = {name: compat.gradient_of(param) for name, param in held.items() if param.trainable}
    return [name for name, found in gradients.items() if found is not None and not found.is_selected_rows()]


def reset_gradients(stored: Stored, params: Mapping[str, Any]) -> None:
    """Zeros where the saved parameter had a gradient, and none elsewhere."""
    zeroed = set(stored.spec.fields["state"]["with_gradient"])
    for name, param in params.items():
        param.clear_gradient(False)
        if name in zeroed:
            compat.set_gradient(param, paddle.zeros(param.shape, param.dtype))
            param.clear_gradient()


def describe_history(optimizer: Any, writer: Writer) -> Any:
    """LBFGS has no accumulators, but one history over all its parameters."""
    if not isinstance(optimizer, paddle.optimizer.LBFGS):
        return {}
    # "al" is scratch space, which a step makes anew.
    return writer.state({key: value for key, value in optimizer.state.items() if key != "al"}, "state")


def read_history(stored: Stored, params: Sequence[Any]) -> dict[str, Any]:
    path = f"{ROOT}.state"
    history = with_tensors(stored.spec.fields["state"]["history"], stored.arrays, path)
    size = sum(math.prod(param.shape) for param in params)
    scalar = either(NUMBER, Type("a 0-d tensor", lambda v: isinstance(v, paddle.Tensor) and v.size == 1))
    vector = Type(f"{size} values", lambda v: isinstance(v, paddle.Tensor) and list(v.shape) == [size])
    types = {"func_evals": COUNT, "n_iter": COUNT} if history else {}
    if history.keys() - types.keys():
        types |= {"d": vector, "alpha": scalar, "H_diag": scalar, "prev_loss": NUMBER}
        types |= {"old_yk": list_of(vector), "old_sk": list_of(vector), "ro": list_of(scalar)}
        types["prev_flat_grad"] = optional(vector)
    check_fields(history, types, path)
    if len({len(history.get(key, ())) for key in ("old_yk", "old_sk", "ro")}) > 1:
        raise DecodeError("the lists in the stored history differ in length", path=path)
    return defaultdict(dict, history)
