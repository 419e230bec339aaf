"""How a loaded layer is called, whatever the format of its graph."""

from __future__ import annotations

import functools
import inspect
import keyword
from collections.abc import Callable, Mapping, Sequence
from types import MethodType
from typing import Any

import numpy as np
import paddle

from hubdesc.descriptor.specs import Signature, TensorSpec
from hubdesc.errors import MissingKeyError, UsageError, bullets, suggest, warn
from hubdesc.live.compat import Tensor
from hubdesc.live.compat.tracing import keep_failing_program
from hubdesc.live.stored_layer import StoredLayer
from hubdesc.live.tensors import dtype_name, to_tensor
from hubdesc.ragged import Ragged


class _Forward:
    """`GraphLayer._call`, showing the default signature's inputs as named arguments.

    `paddle.jit.save` matches `input_spec` with the arguments that it finds by inspection, and takes
    `*inputs` for none.
    """

    def __get__(self, layer: GraphLayer | None, owner: type | None = None) -> Callable[..., Any]:
        if layer is None:
            return GraphLayer._call
        inputs = layer.origin.signatures.get(layer._default_signature(), Signature()).inputs
        return MethodType(_forward_taking(tuple(map(_label, inputs))), layer)


@functools.lru_cache(maxsize=256)
def _forward_taking(labels: tuple[str, ...]) -> Callable[..., Any]:
    def forward(self: GraphLayer, /, *inputs: Any, **named: Any) -> Any:
        return GraphLayer._call(self, *inputs, **named)

    names = ["self", *labels, "named"]
    if len(set(names)) < len(names) or not all(n.isidentifier() and not keyword.iskeyword(n) for n in names):
        names[1:-1] = (f"input_{i}" for i in range(len(labels)))
    shown = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names[:-1]]
    shown.append(inspect.Parameter(names[-1], inspect.Parameter.VAR_KEYWORD))
    vars(forward)["__signature__"] = inspect.Signature(shown)
    forward.__doc__ = GraphLayer._call.__doc__
    paddle.jit.not_to_static(forward)  # it is the same code in both modes, and Paddle's rewriting breaks it
    return forward


class GraphLayer(StoredLayer):
    forward = _Forward()

    _takes_lod = False  # whether a Ragged is welcome, even where none is needed
    _sizes_are_traced = True  # whether a fixed size may have become a constant of the graph

    def _run(self, signature: str, inputs: list[Any]) -> list[Any]:
        """The signature's outputs for its checked inputs; each is a Tensor or a Ragged of one."""
        raise NotImplementedError

    def _needs_lod(self, signature: str, spec: TensorSpec) -> bool:
        return False

    def _call(self, /, *inputs: Any, signature: str | None = None, **named: Any) -> Any:
        """Run a signature on inputs given by position or alias. Several outputs come as a tuple."""
        try:
            signature = self._choose(signature)
            specs = self.origin.signatures[signature].inputs
            given = zip(specs, _bind(signature, specs, inputs, named), strict=True)
            outputs = self._run(signature, [self._checked(signature, *pair) for pair in given])
        except Exception:
            keep_failing_program()
            raise
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _default_signature(self) -> str:
        known = self.origin.signatures
        # PaddleHub's first formats store no default, and mean the one of that name.
        return self.origin.default_signature or (next(iter(known)) if len(known) == 1 else "default")

    def _choose(self, name: str | None) -> str:
        known = self.origin.signatures
        if name is None:
            name = self._default_signature()
            if name not in known:
                raise UsageError("the module has no default signature", hint=_choices(known))
        if not isinstance(name, str) or name not in known:
            raise MissingKeyError(f"the module has no signature {name!r}", hint=_choices(known))
        return name

    def _checked(self, signature: str, spec: TensorSpec, value: Any) -> Any:
        what = f"the input {_label(spec)!r} of {signature!r}"
        if isinstance(value, Ragged):
            if not self._takes_lod:
                raise UsageError(f"{what} takes a plain tensor, not a Ragged", hint="Pad the sequences.")
            return Ragged(self._checked_tensor(what, spec, value.data), value.lengths)
        if self._needs_lod(signature, spec):
            raise UsageError(
                f"{what} is a batch of sequences, and its LoD is missing",
                hint="Pass hubdesc.Ragged(data, lengths).",
            )
        return self._checked_tensor(what, spec, value)

    def _checked_tensor(self, what: str, spec: TensorSpec, value: Any) -> Tensor:
        is_array = isinstance(value, np.ndarray | np.generic)
        if not is_array and not isinstance(value, paddle.Tensor | paddle.pir.Value):
            raise UsageError(f"{what} must be a Tensor or a NumPy array, not {type(value).__name__}")
        dtype = value.dtype.name if is_array else dtype_name(value.dtype)
        if dtype != spec.dtype:
            raise UsageError(
                f"{what} must have dtype {spec.dtype}, not {dtype}", hint="Convert it with astype()."
            )
        shape = tuple(value.shape)
        if len(shape) != len(spec.shape):
            raise UsageError(
                f"{what} must have rank {len(spec.shape)}, shape {list(spec.shape)}, not rank {len(shape)}, "
                f"shape {list(shape)}"
            )
        # While Paddle traces the layer, a size may be unknown.
        if any(
            size != wanted and -1 not in (size, wanted)
            for size, wanted in zip(shape, spec.shape, strict=True)
        ):
            if self._sizes_are_traced:
                raise UsageError(f"{what} must have shape {list(spec.shape)}, not {list(shape)}")
            message = (
                f"{what} is declared as {list(spec.shape)}; other sizes suit only a network made for them"
            )
            warn(message)
        return to_tensor(np.asarray(value, value.dtype.newbyteorder("="), order="C")) if is_array else value


def _choices(signatures: Mapping[str, object]) -> str:
    return f"Pass signature= one of {list(signatures)}."


def _label(spec: TensorSpec) -> str:
    return spec.alias or spec.name


def _bind(
    signature: str, specs: Sequence[TensorSpec], inputs: Sequence[Any], named: Mapping[str, Any]
) -> Sequence[Any]:
    if not named and len(inputs) == len(specs):
        return inputs
    labels = [_label(spec) for spec in specs]
    places = {spec.name: i for i, spec in enumerate(specs)} | {label: i for i, label in enumerate(labels)}
    given = dict(enumerate(inputs))
    problems = [f"{len(inputs)} inputs were given by position"] if len(inputs) > len(specs) else []
    hint = None
    for name, value in named.items():
        if name not in places:
            problems.append(f"it has no input {name!r}")
            hint = hint or suggest(name, places)
        elif places[name] in given:
            problems.append(f"{name!r} was given twice")
        else:
            given[places[name]] = value
    problems += [f"{label!r} is missing" for i, label in enumerate(labels) if i not in given]
    if problems:
        raise UsageError(f"the signature {signature!r} takes {labels}, but:{bullets(problems)}", hint=hint)
    return [given[i] for i in range(len(specs))]
