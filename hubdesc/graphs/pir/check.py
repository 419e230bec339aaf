"""Runs a traced program beside its model, because Paddle's tracer changes some models without saying so."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import paddle

from hubdesc.descriptor.dtypes import numpy_dtype
from hubdesc.descriptor.specs import TensorSpec
from hubdesc.errors import EncodeError, HubDescError, bullets
from hubdesc.graphs.pir.entries import Entry, call_method, flatten_result
from hubdesc.graphs.pir.replay import Replay
from hubdesc.graphs.pir.snapshot import Snapshot
from hubdesc.graphs.pir.trace import TensorNames, can_learn, enter_mode, takes_gradient
from hubdesc.live.models import open_model
from hubdesc.programs.pir.program import Program, all_steps

# For a dynamic first axis, and for other dynamic axes. The later ones serve models that refuse the earlier.
_SIZES = ((2, 5), (3, 8), (2, 32), (3, 64), (2, 2), (1, 1), (2, 224))
_SAMPLES_WANTED = 2
_TOLERANCE = 1e-3
_HALF_TOLERANCE = 5e-2
_GRADIENT_TOLERANCE = 5e-2  # only a cut or a wrong path matters here; rounding grows on the way back
_HINT = (
    "Paddle traced the method into something else. Usual causes: a dynamic size used as a Python number (fix "
    "that axis in input_spec), an in-place method such as tanh_() on an intermediate tensor, a write through "
    "a view, or a tensor that was computed from a parameter before the call."
)
_STATE_HINT = "The model keeps state between calls in Python. A graph keeps only buffers: register it as one."


@dataclass
class _Outcome:
    outputs: list[np.ndarray]
    written: dict[str, np.ndarray]
    gradients: dict[str, np.ndarray] | None  # None where they were not taken


@dataclass
class _Side:
    """The model or the graph: how to run it, and its tensors by name, before a run and after it."""

    run: Callable[[list[Any]], list[Any]]
    tensors: Mapping[str, Any]
    tensors_now: Callable[[], Mapping[str, Any]]


@dataclass
class Checker:
    """Compares programs with one model. What is doubtful, but not known to be wrong, goes to `doubts`."""

    model: Any
    snapshot: Snapshot
    names: TensorNames
    doubts: list[str] = field(default_factory=list)

    def check(self, entry: Entry, mode: str, program: Program) -> None:
        subject = f"{type(self.model).__name__}.{entry.method}"
        # Paddle's RNN keeps nothing for a backward pass when it is told that there will be none.
        differentiable = not any(
            s.operator == "rnn" and s.arguments["is_test"] for s in all_steps(program.body)
        )
        compared, refusal = 0, ""
        for arrays in _samples(entry.inputs):
            model = self._fresh_model(entry, mode, program)
            try:
                expected = [self._observe(model, entry, arrays, differentiable and not compared)]
                if self.snapshot.has_new_state():  # it may matter from the second call on
                    expected.append(self._observe(model, entry, arrays, False))
            except Exception as error:  # the model may have demands that input_spec cannot express
                refusal = f"{type(error).__name__}: {str(error).strip()}"
                continue
            self._note_python_state(subject)
            graph = self._fresh_graph(program)
            for call, wanted in enumerate(expected):
                if differences := self._compare(wanted, graph, entry, arrays):
                    shapes = ", ".join(str(list(array.shape)) for array in arrays)
                    raise EncodeError(
                        f"{subject} cannot be traced faithfully in {mode} mode. On random inputs {shapes}"
                        f"{', in the second call' if call else ''}:{bullets(differences)}",
                        hint=_STATE_HINT if call else _HINT,
                    )
            if (compared := compared + 1) == _SAMPLES_WANTED:
                break
        if not compared:
            self.doubts.append(
                f"the {mode} graph of {subject} is unchecked: the model refuses random inputs ({refusal})"
            )

    def _fresh_model(self, entry: Entry, mode: str, program: Program) -> _Side:
        def run(inputs: list[Any]) -> list[Any]:
            return [leaf for _, leaf in flatten_result(call_method(self.model, entry.method, inputs))]

        def tensors_now() -> dict[str, Any]:  # an assignment to a buffer replaces the tensor
            view = open_model(self.model)
            return {**view.parameters, **view.buffers}

        self.snapshot.restore()
        updated = [self.names.tensors[name] for name in program.updates]
        enter_mode(self.model, self.snapshot.layers, mode, keep_frozen=updated)
        return _Side(run, self.names.tensors, tensors_now)

    def _fresh_graph(self, program: Program) -> _Side:
        """Its tensors share memory with the model's but not history, as those of a loaded layer have none."""
        self.snapshot.restore()
        tensors = {}
        for name in program.tensors:
            original, updated = self.names.tensors[name], name in program.updates
            tensors[name] = original.detach().clone() if updated else original.detach()
            learns = not original.stop_gradient if updated else can_learn(original)
            tensors[name].stop_gradient = not (learns and original.is_leaf)
        return _Side(functools.partial(Replay(program), tensor=tensors.__getitem__), tensors, lambda: tensors)

    def _compare(self, expected: _Outcome, graph: _Side, entry: Entry, arrays: list[np.ndarray]) -> list[str]:
        try:
            actual = self._observe(graph, entry, arrays, expected.gradients is not None)
        except HubDescError as error:
            return [error.problem]
        differences = list(_differences(expected, actual))
        if not differences and any(map(_lost_precision, expected.outputs, actual.outputs)):
            self.doubts.append(f"Paddle traced some Python numbers in {entry.method} with float32 precision")
        return differences

    def _note_python_state(self, subject: str) -> None:
        if self.snapshot.python_generators_moved():
            raise EncodeError(
                f"{subject} cannot be traced: it draws from Python's or NumPy's random generator, and a "
                "graph would repeat one draw for ever",
                hint="Draw with paddle.rand and its relatives.",
            )
        if changed := sorted(self.snapshot.changed_numbers()):
            self.doubts.append(f"{subject} changes {', '.join(changed)}, and its graph cannot: use a buffer")

    def _observe(self, side: _Side, entry: Entry, arrays: list[np.ndarray], gradients: bool) -> _Outcome:
        leaves = {}
        for array, spec in zip(arrays, entry.inputs, strict=True):
            leaf = leaves[f"the input {spec.alias}"] = paddle.to_tensor(array).astype(spec.dtype)
            leaf.stop_gradient = not takes_gradient(spec)
        with paddle.set_grad_enabled(gradients):
            outputs = side.run([leaf.clone() for leaf in leaves.values()])  # a model may write to its inputs
        now = {**self.names.tensors, **side.tensors_now()}
        written = {
            name: _array(now[name])
            for name, original in self.names.tensors.items()
            if self.snapshot.changed(original, now[name])
        }
        found = _gradients(outputs, {**leaves, **side.tensors}) if gradients else None
        return _Outcome(list(map(_array, outputs)), written, found)


def _samples(specs: tuple[TensorSpec, ...]) -> Iterator[list[np.ndarray]]:
    generator = np.random.default_rng(0)
    seen = []
    for first, other in _SIZES:
        shapes = [
            tuple(size if size != -1 else other if axis else first for axis, size in enumerate(spec.shape))
            for spec in specs
        ]
        if shapes not in seen:
            seen.append(shapes)
            yield [
                _sample(shape, spec, generator, len(seen) > 1)
                for shape, spec in zip(shapes, specs, strict=True)
            ]


def _sample(shape: tuple[int, ...], spec: TensorSpec, generator: np.random.Generator, positive: bool) -> Any:
    if takes_gradient(spec):
        return np.asarray(generator.uniform(0.05 if positive else -1, 1, shape), np.float32)
    # 0 and 1 are valid ids, labels and masks. A vector may hold lengths, and a mask must leave something.
    values = np.asarray(generator.integers(0 if len(shape) > 1 else 1, 2, shape))
    if len(shape) > 1:
        values[..., :1] = 1
    return values


def _gradients(outputs: list[Any], sources: dict[str, Any]) -> dict[str, np.ndarray] | None:
    """Of a random projection of the outputs. None where Paddle cannot differentiate them."""
    ends = [out for out in outputs if isinstance(out, paddle.Tensor) and not out.stop_gradient]
    ends = [out for out in ends if out.is_floating_point()]
    learning = {
        name: tensor for name, tensor in sources.items() if not tensor.stop_gradient and tensor.is_leaf
    }
    if not ends or not learning:
        return {}
    generator = np.random.default_rng(0)
    weights = [paddle.to_tensor(np.asarray(generator.normal(size=out.shape), np.float32)) for out in ends]
    total = sum((out.astype("float32") * weight).sum() for out, weight in zip(ends, weights, strict=True))
    try:
        # The retained graph may be the user's own, behind a tensor that the model keeps.
        found = paddle.grad(total, list(learning.values()), retain_graph=True, allow_unused=True)
    except Exception:
        return None
    return {
        name: _array(g) for name, g in zip(learning, found, strict=True) if g is not None and g.is_dense()
    }


def _array(value: Any) -> np.ndarray:
    if not isinstance(value, paddle.Tensor):  # a size, which is a tensor only when traced
        return np.asarray(value)
    array: np.ndarray = value.numpy()
    return array.view(numpy_dtype("bfloat16")) if value.dtype == paddle.bfloat16 else array


def _differences(expected: _Outcome, actual: _Outcome) -> Iterator[str]:
    if len(expected.outputs) != len(actual.outputs):
        yield f"the model returns {len(expected.outputs)} tensors and the graph {len(actual.outputs)}"
        return
    for i, (wanted, got) in enumerate(zip(expected.outputs, actual.outputs, strict=True)):
        if difference := _difference(wanted, got):
            yield f"output {i} {difference}"
    for name in {**expected.written, **actual.written}:
        if name not in expected.written or name not in actual.written:
            yield f"only the {'model' if name in expected.written else 'graph'} updates {name}"
        elif difference := _difference(expected.written[name], actual.written[name]):
            yield f"the update of {name} {difference}"
    if expected.gradients is not None and actual.gradients is None:
        yield "only the model can be differentiated"
    elif expected.gradients is not None and actual.gradients is not None:
        # A gradient that should be zero is rounding noise, which need not match.
        noise = 1e-4 * max(map(_largest, expected.gradients.values()), default=0)
        for name in {**expected.gradients, **actual.gradients}:
            wanted, got = (
                _wide(side.get(name, np.zeros(()))) for side in (expected.gradients, actual.gradients)
            )
            with np.errstate(invalid="ignore"):
                if _largest(wanted - got) > _GRADIENT_TOLERANCE * _largest(wanted) + noise:
                    yield f"the gradient of {name} differs"


def _difference(wanted: np.ndarray, got: np.ndarray) -> str | None:
    if wanted.shape != got.shape:
        return f"has shape {list(wanted.shape)} in the model and {list(got.shape)} in the graph"
    if wanted.dtype != got.dtype and not (wanted.ndim == 0 and wanted.dtype.kind == got.dtype.kind == "i"):
        return f"is {wanted.dtype} in the model and {got.dtype} in the graph"
    if wanted.dtype.kind in "biu":
        return None if np.array_equal(wanted, got) else "differs"
    tolerance = _HALF_TOLERANCE if wanted.itemsize == 2 else _TOLERANCE
    return None if _close(_wide(wanted), _wide(got), tolerance) else "differs"


def _lost_precision(wanted: np.ndarray, got: np.ndarray) -> bool:
    return wanted.dtype == np.float64 and not _close(wanted, got, 1e-11)


def _close(wanted: np.ndarray, got: np.ndarray, tolerance: float) -> bool:
    sizes = np.abs(wanted[np.isfinite(wanted) & (wanted != 0)])
    typical = float(np.median(sizes)) if sizes.size else 1e-6  # not the largest, which may be a mask's -1e9
    return bool(np.allclose(got, wanted, rtol=tolerance, atol=tolerance * typical, equal_nan=True))


def _wide(array: np.ndarray) -> np.ndarray:
    return array.astype(np.float32) if array.itemsize == 2 else array


def _largest(array: np.ndarray) -> float:
    sizes = np.abs(_wide(array))
    return float(np.max(sizes, initial=0, where=np.isfinite(sizes)))
