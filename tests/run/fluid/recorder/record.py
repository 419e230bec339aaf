"""Record what Paddle 1.8.5 computes for each case, into ../recordings/.

    python3.7 -m venv old && old/bin/pip install paddlepaddle==1.8.5 "protobuf<3.21"
    old/bin/python tests/run/fluid/recorder/record.py [FOLDER [SEED]]

A gradient is that of sum(output * cos(0, 1, 2, ...)), for the first output.
"""

import base64
import sys
import types

import control_cases
import dense_cases
import detection_cases
import image_cases
import numpy as np
import sequence_cases
from case import Case, Lod, to_json, write
from paddle import fluid

PLACE = fluid.CPUPlace()
WEIGHT_SLOTS = {"Filter", "W", "Weight", "ProjWeight", "Bias", "Mean", "Variance", "Transition", "Alpha"}
UPDATED_IN_PLACE = {"MeanOut": "Mean", "VarianceOut": "Variance"}


def declare(block, name, value, persistable):
    data = value.data if isinstance(value, Lod) else value
    return block.create_var(
        name=name,
        shape=data.shape,
        dtype=data.dtype,
        lod_level=int(isinstance(value, Lod)),
        persistable=persistable,
    )


def build_operator(case):
    """Returns the values to feed, the variables to fetch and those to differentiate."""
    block = fluid.default_main_program().global_block()
    proto = fluid.framework.OpProtoHolder.instance().get_op_proto(case.op)
    feed, inputs, outputs = {}, {}, {}
    for slot, values in case.inputs.items():
        named = {f"{slot}{i}": v for i, v in enumerate(values)} if type(values) is list else {slot: values}
        feed.update(named)
        inputs[slot] = [declare(block, name, value, slot in WEIGHT_SLOTS) for name, value in named.items()]
    for slot in proto.outputs:
        count = case.parts if slot.duplicable else 1
        if slot.name in UPDATED_IN_PLACE:
            outputs[slot.name] = inputs[UPDATED_IN_PLACE[slot.name]]
        else:
            outputs[slot.name] = [
                block.create_var(name=f"{slot.name}.out{i}", dtype="float32") for i in range(count)
            ]
    # Fluid has no gradient in test mode, so only the operators that differ there run in it.
    mode = {"is_test": not case.train} if case.op in ("batch_norm", "dropout") else {}
    block.append_op(type=case.op, inputs=inputs, outputs=outputs, attrs={**case.attrs, **mode})
    fetch = [variable for slot in case.fetch for variable in outputs[slot]]
    return feed, fetch, [variable for slot in case.grad for variable in inputs[slot]]


def run(program, feed, fetch):
    tensors = {
        name: fluid.create_lod_tensor(value.data, [value.lengths], PLACE) if isinstance(value, Lod) else value
        for name, value in feed.items()
    }
    with fluid.scope_guard(fluid.Scope()):
        results = fluid.Executor(PLACE).run(program, tensors, fetch, return_numpy=False)
    return [from_tensor(tensor) for tensor in results]


def from_tensor(tensor):
    data = np.array(tensor) if tensor._is_initialized() else np.zeros(0, "float32")
    levels = tensor.recursive_sequence_lengths()
    # Some operators copy a LoD that no longer describes their rows.
    return Lod(data, levels[0]) if levels and data.ndim and sum(levels[0]) == len(data) else data


def gradients(program, feed, output, value, wanted):
    shape = (value.data if isinstance(value, Lod) else value).shape
    cotangent = np.cos(np.arange(np.prod(shape))).reshape(shape).astype("float32")
    weights = declare(program.global_block(), "cotangent", cotangent, False)
    weights.stop_gradient = True
    output.desc.set_shape(shape)
    found = fluid.gradients(fluid.layers.reduce_sum(output * weights), wanted)
    values = run(program, {**feed, "cotangent": cotangent}, found)
    return {variable.name: to_json(values[i]) for i, variable in enumerate(wanted)}


def lod_passed_on(program, feed, fetch):
    """The outputs' lengths when the first input of a dense case is one sequence."""
    if not feed or any(isinstance(value, Lod) for value in feed.values()):
        return None
    name, value = next(iter(feed.items()))
    results = run(program, {**feed, name: Lod(value, [len(value)])}, fetch)
    return [result.lengths if isinstance(result, Lod) else None for result in results]


def record(case):
    """`case` is a Case, or a function that builds a graph and returns what build_operator does."""
    program, single = fluid.Program(), isinstance(case, Case)
    with fluid.program_guard(program, fluid.Program()), fluid.unique_name.guard():
        feed, fetch, wanted = build_operator(case) if single else case()
        results = run(program, feed, fetch)
        entry = {
            "name": case.op if single else case.__name__,
            "program": base64.b64encode(program.desc.serialize_to_string()).decode(),
            "given": case.attrs if single else None,
            "train": single and case.train,
            "inputs": {name: to_json(value) for name, value in feed.items()},
            "outputs": {variable.name: to_json(results[i]) for i, variable in enumerate(fetch)},
            "lod_passed_on": lod_passed_on(program, feed, fetch) if single else None,
        }
        entry["gradients"] = gradients(program, feed, fetch[0], results[0], wanted) if wanted else {}
    return entry


def main(*arguments):
    # Every operator records its Python call stack, which holds local paths.
    fluid.framework.traceback = types.SimpleNamespace(format_stack=lambda: ["", ""])
    write(record, (dense_cases, image_cases, sequence_cases, detection_cases, control_cases), *arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
