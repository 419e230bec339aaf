"""How a loaded layer is called, whatever the format of its graph."""

from __future__ import annotations

import functools
import inspect
import keyword
import sys
from collections.abc import Callable, Mapping
from types import FrameType, MethodType
from typing import Any

import numpy as np
import paddle

from hubdesc.descriptor.specs import Signature, TensorSpec
from hubdesc.errors import MissingKeyError, UsageError, warn
from hubdesc.graphs.binding import Takes, argument_labels, bind, label
from hubdesc.live.compat import Tensor
from hubdesc.live.compat.tracing import keep_failing_program
from hubdesc.live.stored_layer import StoredLayer
from hubdesc.live.tensors import dtype_name, to_tensor
from hubdesc.programs.pir.program import Structure, filled
from hubdesc.ragged import Ragged

_NO_SIGNATURE = Signature()
_CALLERS_SEARCHED = 12
_LEARNING = ("float", "bfloat", "complex")


class _Forward:
    """`GraphLayer._call`, showing the default signature's inputs as named arguments.

    `paddle.jit.save` matches `input_spec` with the arguments that it finds by inspection, and takes
    `*inputs` for none.
    """

    def __get__(self, layer: GraphLayer | None, owner: type | None = None) -> Callable[..., Any]:
        if layer is None:
            return GraphLayer._call
        default = layer._default_signature()
        inputs = layer.origin.signatures.get(default, _NO_SIGNATURE).inputs
        return MethodType(_forward_taking(tuple(argument_labels(inputs, layer._takes(default)))), layer)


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
    _is_structured = False
    _may_warn_of_mode = True
    training = False  # `start` leaves the layer without a mode of its own, until train() or eval() sets one

    def start(self, structured: bool) -> None:
        """The last step of loading: eval mode, and no gradient for what cannot be trained."""
        for name, spec in self.origin.params.items():
            if "trainable" in spec.unrecorded:
                tensor = self.tensor(name)
                tensor.trainable = name not in self.statistic_names and spec.dtype.startswith(_LEARNING)
        self._is_structured = structured
        self.eval()
        del self.training

    def _takes(self, signature: str) -> Takes:
        return None

    def _returns(self, signature: str) -> Structure:
        """The structure of the outputs in the present mode, if the graph records one."""
        return None

    def _run(self, signature: str, inputs: list[Any]) -> list[Any]:
        """The signature's outputs for its checked inputs; each is a Tensor or a Ragged of one."""
        raise NotImplementedError

    def _needs_lod(self, signature: str, spec: TensorSpec) -> bool:
        return False

    def _call(self, /, *inputs: Any, signature: str | None = None, **named: Any) -> Any:
        """Run a signature on inputs given by position or alias. Several outputs come as a tuple."""
        if self._may_warn_of_mode and "training" not in vars(self):
            self._warn_inside_a_training_model()
        try:
            signature = self._choose(signature)
            specs = self.origin.signatures[signature].inputs
            given = zip(specs, bind(signature, specs, self._takes(signature), inputs, named), strict=True)
            outputs = self._run(signature, [self._checked(signature, *pair) for pair in given])
        except Exception:
            keep_failing_program()
            raise
        if self._is_structured and (structure := self._returns(signature)) is not None:
            return filled(structure, outputs.__getitem__)
        if self._is_structured:
            aliases = [spec.alias for spec in self.origin.signatures[signature].outputs]
            if all(aliases) and len(set(aliases)) == len(aliases) == len(outputs):
                return dict(zip(aliases, outputs, strict=True))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _warn_inside_a_training_model(self) -> None:
        """A Layer does not know its parent, but the parent is among its callers."""
        frame: FrameType | None = sys._getframe()
        for _ in range(_CALLERS_SEARCHED):
            frame = frame.f_back if frame else None
            is_method = frame is not None and frame.f_code.co_varnames[:1] == ("self",)
            caller = frame.f_locals.get("self") if frame and is_method else None
            if isinstance(caller, paddle.nn.Layer) and caller.training:
                self._may_warn_of_mode = False
                if any(layer is self for layer in caller.sublayers()):
                    warn(
                        f"a layer from to_layer() is still in eval mode, inside a {type(caller).__name__} in "
                        "train mode, so its dropout is off and its norms hold their statistics. Call the "
                        "model's train() or eval(), or the layer's eval() to keep it so"
                    )
                return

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
        what = f"the input {label(spec)!r} of {signature!r}"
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
