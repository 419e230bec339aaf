"""Writes a graph as ONNX, checks the model, and runs it in the real onnxruntime."""

import os
from dataclasses import replace

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime

from hubdesc.graph.inference import with_all_types
from hubdesc.graph.onnx.translating import to_model
from hubdesc.graph.pruning import without_dead_steps


def run(model, fed):
    """`model` is a path or bytes."""
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return session.run(None, {each.name: fed[each.name] for each in session.get_inputs()})


def translated(graph, desc, name, weights=None):
    """The bytes of one signature's model, without the cost of a module's files."""
    signature = desc.signatures[name]
    outputs = tuple(replace(spec, name=f"result {at}") for at, spec in enumerate(signature.outputs))
    program = with_all_types(graph.programs[name]["eval"], signature, desc)
    program = without_dead_steps(replace(program, points={}, updates={}), effects=())
    model = to_model(program, replace(signature, outputs=outputs), lambda key: ir.tensor(weights[key]))
    return ir.to_proto(model).SerializeToString()


def assert_same(found, expected, tolerance=1e-5, name=""):
    """The same shapes and dtypes; equal integers, and close floats."""
    for got, wanted in zip(found, expected, strict=True):
        if wanted.dtype.kind == "f":
            limit = {2: 1e-2, 4: tolerance, 8: tolerance / 10}[wanted.itemsize]
            assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), name
            np.testing.assert_allclose(got, wanted, rtol=limit, atol=limit, err_msg=name)
        else:
            np.testing.assert_array_equal(got, wanted, err_msg=name, strict=True)
