"""Runs a traced program beside its model, because Paddle's tracer changes some models without saying so."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import paddle

from hubdesc.descriptor.dtypes import numpy_dtype
from hubdesc.errors import EncodeError, HubDescError, bullets
from hubdesc.graph.program import Program, all_steps
from hubdesc.model import internals
from hubdesc.model.models import open_model
from hubdesc.run.runner import Runner
from hubdesc.trace import samples
from hubdesc.trace.methods import (
    Entry,
    is_dense,
    results_copied,
    split_result,
    sublayers_watched,
    takes_gradient,
)
from hubdesc.trace.patches import patched
from hubdesc.trace.patches.recording import cuts_gradients
from hubdesc.trace.patches.rewriting import recompute_inlined
from hubdesc.trace.refusals import defined_at, in_brief, raised_at
from hubdesc.trace.samples import Outcome, draw, integer_limits, last_resorts, sample_shapes, shapes_at
from hubdesc.trace.trace import Traced, can_learn

_MOST_DIFFERENCES = 3
_HINT = (
    "Paddle traced the method into something else. Usual causes: a dynamic size used as a Python number (fix "
    "that axis in input_spec), an in-place method such as tanh_() on an intermediate tensor, a write through "
    "a view, or a tensor that was computed from a parameter before the call."
)
STATE_HINT = "The model keeps state between calls in Python. A graph keeps only buffers: register it as one."


@dataclass
class _Side:
    """The model or the graph: how to run it, and its tensors by name, before a run and after it."""

    run: Callable[[list[Any]], list[Any]]
    tensors: Mapping[str, Any]
    tensors_now: Callable[[], Mapping[str, Any]]


class Checker:
    """Compares programs with one method in one mode. What is less exact than the model goes to `doubts`."""

    def __init__(self, traced: Traced, entry: Entry, mode: str) -> None:
        self.traced, self.entry, self.mode = traced, entry, mode
        self.model, self.snapshot, self.tensors = traced.model, traced.snapshot, traced.tensors
        self.doubts: list[str] = []
        self.samples: list[list[np.ndarray]] = []  # those that the model ran on
        self.changes_state = self._has_gradients = False
        self._updated: Collection[str] = ()

    def check(self, program: Program) -> None:
        """Compare at two sizes, with 0 and 1 as integers and with more."""
        specs, self._updated = self.entry.inputs, program.updates
        narrow, wide = [2] * len(specs), integer_limits(specs, program, self.tensors)
        compared, errors = 0, []
        for attempt, shapes in enumerate(every := sample_shapes(specs)):
            for limits in (narrow,) if wide == narrow else (narrow, wide):
                arrays = draw(specs, shapes, limits, positive=attempt > 0)
                if error := self._compare(program, arrays, gradients=not compared and limits is narrow):
                    errors.append(error)
                    break
                compared += limits is narrow
                self.samples.append(arrays)
            if compared == min(2, len(every)):
                break
        for arrays in () if compared else last_resorts(specs, self.entry.examples, program):
            if self._compare(program, arrays, gradients=True) is None:
                self.samples.append(arrays)
                break
        if not self.samples:
            raise EncodeError(
                f"the {self.mode} graph of {self.entry.subject} cannot be checked, since the model refuses "
                f"random inputs: {in_brief(errors[-1])}{raised_at(errors[-1])}",
                hint="In input_spec, fix the axes that it needs, or give an example tensor that it takes.",
            )
        if any(step.operator == "if" for step in all_steps(program.body)):
            # `if length > 1` is the usual branch on a size, and the other samples take only one side of it.
            self._compare(
                program, draw(specs, shapes_at(specs, 1, 1), narrow, positive=True), gradients=False
            )

    def error_without_tracing(self, known: Sequence[list[np.ndarray]]) -> Exception | None:
        """What the model raises by itself, if it does so on every sample, and on those in `known`."""
        specs, errors = self.entry.inputs, []
        drawn = (
            draw(specs, shapes, [2] * len(specs), i > 0) for i, shapes in enumerate(sample_shapes(specs))
        )
        for arrays in itertools.chain(drawn, known):
            try:
                self._observe(self._fresh_model(), arrays)
                return None
            except Exception as error:
                errors.append(error)
        return errors[-1]

    def call_again(self, arrays: list[np.ndarray]) -> Outcome:
        """With the Python state that earlier calls left, but the first call's tensors and random numbers."""
        self.snapshot.restore_values()
        tensors = self.tensors
        for prefix, layer in open_model(self.model).named_layers():  # an assignment replaces a buffer
            buffers = internals.slots(layer)[1]
            buffers.update({key: tensors[prefix + key] for key in buffers if prefix + key in tensors})
        return self._observe(self._model(), arrays, self._has_gradients)

    def _compare(self, program: Program, arrays: list[np.ndarray], gradients: bool) -> Exception | None:
        """Returns what the model raises, if anything: it may demand more than input_spec can state."""
        # Paddle's RNN keeps nothing for a backward pass when it is told that there will be none.
        gradients &= not any(s.operator == "rnn" and s.arguments["is_test"] for s in all_steps(program.body))
        model = self._fresh_model()
        gradients &= not self.traced.is_served and not any(map(cuts_gradients, self.snapshot.layers))
        self._has_gradients |= gradients
        state = None if self.changes_state else self.traced.python_state()
        try:
            expected = [self._observe(model, arrays, gradients)]
            self.changes_state |= bool(state and state.again().changed_since(state))
            if self.snapshot.has_new_state():  # it may matter from the second call on
                expected.append(self._observe(model, arrays))
        except Exception as error:
            return error
        self._refuse_python_generators()
        graph = self._fresh_graph(program)
        actual = []
        try:
            for wanted in expected:
                actual.append(self._observe(graph, arrays, wanted.gradients is not None))
        except HubDescError as error:
            found = [in_brief(error).partition(": ")[2]]
            raise self._unfaithful(program, arrays, len(actual), found) from error
        tolerance = samples.TOLERANCE
        for call, pair in enumerate(zip(expected, actual, strict=True)):
            if not call and any(samples.differences(*pair, tolerance)):
                tolerance = self._tolerance(arrays, expected[0])
            if found := list(samples.differences(*pair, tolerance)):
                raise self._unfaithful(program, arrays, call, found)
            if samples.lost_precision(*pair):
                self.doubts.append(
                    f"Paddle traced some Python numbers in {self.entry.method} with float32 precision"
                )
        return None

    def _unfaithful(
        self, program: Program, arrays: list[np.ndarray], call: int, found: list[str]
    ) -> EncodeError:
        shapes = ", ".join(str(list(array.shape)) for array in arrays)
        if more := len(found[_MOST_DIFFERENCES:]):
            found = [*found[:_MOST_DIFFERENCES], f"and {more} more"]
        place = self.definition()
        if sublayer := self._first_wrong_sublayer(program, arrays):
            found.append(f"it starts in or before the sublayer {sublayer!r}")
            place = defined_at(dict(self.model.named_sublayers()).get(sublayer)) or place
        return EncodeError(
            f"{self.entry.subject} cannot be traced faithfully in {self.mode} mode. On random inputs {shapes}"
            f"{', in the second call' if call else ''}:{bullets(found)}{place}",
            hint=STATE_HINT if call else _HINT,
        )

    def _first_wrong_sublayer(self, program: Program, arrays: list[np.ndarray]) -> str | None:
        slots = tuple(point.slot for point in program.points.values())
        try:
            model = self._fresh_model()
            with results_copied(self.model) as results:
                self._observe(model, arrays)
            graph = self._fresh_graph(replace(program, body=replace(program.body, outputs=slots)))
            traced = self._observe(graph, arrays).outputs
        except Exception:  # the refusal stands without this detail
            return None
        for name, got in zip(program.points, traced, strict=True):
            if name in results and samples.difference(_array(results[name]), got, samples.MOST_TOLERANCE):
                return re.split("[@:]", name)[0]
        return None

    def definition(self) -> str:
        return defined_at(self.entry.target(self.model))

    def _tolerance(self, arrays: list[np.ndarray], expected: Outcome) -> float:
        """A traced operator may round otherwise than the eager one, and some models magnify that."""
        generator = np.random.default_rng(0)

        def factors(shape: Sequence[int]) -> np.ndarray:
            return np.asarray(1 + 2**-23 * generator.integers(-2, 3, shape), np.float32)

        def disturb(name: str, result: Any) -> Any:
            is_float = is_dense(result) and result.is_floating_point()
            return result * paddle.to_tensor(factors(result.shape)).astype(result.dtype) if is_float else None

        arrays = [array * factors(array.shape) if array.dtype.kind == "f" else array for array in arrays]
        model = self._fresh_model()
        try:
            with sublayers_watched(self.model, disturb):
                return samples.tolerance_for(expected, self._observe(model, arrays))
        except Exception:
            return samples.TOLERANCE

    def _fresh_model(self) -> _Side:
        self.snapshot.restore()
        return self._model()

    def _model(self) -> _Side:
        def run(inputs: list[Any]) -> list[Any]:
            with patched(recompute_inlined()):  # whose backward pass would add to the model's own gradients
                return [leaf for _, leaf in split_result(self.entry.call(self.model, inputs))[0]]

        def tensors_now() -> dict[str, Any]:  # an assignment to a buffer replaces the tensor
            view = open_model(self.model)
            return {**view.parameters, **view.buffers}

        self.traced.enter_mode(self.mode, keep_frozen=self._updated)
        return _Side(run, self.tensors, tensors_now)

    def _fresh_graph(self, program: Program) -> _Side:
        """Its tensors share memory with the model's but not history, as those of a loaded layer have none."""
        self.snapshot.restore()
        tensors = {}
        for name in program.tensors:
            original, updated = self.tensors[name], name in program.updates
            tensors[name] = original.detach().clone() if updated else original.detach()
            learns = not original.stop_gradient if updated else can_learn(original)
            tensors[name].stop_gradient = not (learns and original.is_leaf)
        return _Side(functools.partial(Runner(program), tensor=tensors.__getitem__), tensors, lambda: tensors)

    def _refuse_python_generators(self) -> None:
        if self.snapshot.python_generators_moved():
            raise EncodeError(
                f"{self.entry.subject} cannot be traced in {self.mode} mode: it draws from Python's or "
                f"NumPy's random generator, and a graph would repeat one draw for ever{self.definition()}",
                hint="Draw with paddle.rand and its relatives.",
            )

    def _observe(self, side: _Side, arrays: list[np.ndarray], gradients: bool = False) -> Outcome:
        leaves = {}
        for array, spec in zip(arrays, self.entry.inputs, strict=True):
            leaf = leaves[f"the input {spec.alias}"] = paddle.to_tensor(array).astype(spec.dtype)
            leaf.stop_gradient = not takes_gradient(spec)
        with paddle.set_grad_enabled(gradients):
            outputs = side.run([leaf.clone() for leaf in leaves.values()])  # a model may write to its inputs
        now = {**self.tensors, **side.tensors_now()}
        written = {
            name: _array(now[name])
            for name, original in self.tensors.items()
            if self.snapshot.changed(original, now[name])
        }
        found = _gradients(outputs, {**leaves, **side.tensors}) if gradients else None
        return Outcome(list(map(_array, outputs)), written, found)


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
