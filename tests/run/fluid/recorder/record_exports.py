"""Record what Paddle 2.6.2 exports and computes for each case, into ../recordings/.

    python3.11 -m venv two && two/bin/pip install paddlepaddle==2.6.2 "numpy<2" setuptools
    two/bin/python tests/run/fluid/recorder/record_exports.py [FOLDER [SEED]]

Run by Paddle 3.3.1, with FLAGS_enable_pir_api=0, it records the operators that Paddle 3 added instead.

The graph is what `paddle.jit.save` writes, and the outputs are its predictor's. The gradients come from the
same code in dynamic mode: of sum(output * cos(0, 1, 2, ...)), for the first output.
"""

import base64
import sys
import tempfile
from pathlib import Path

import export_dense_cases
import export_later_cases
import export_model_cases
import export_numeric_cases
import export_rare_cases
import numpy as np
import paddle
from case import RNG, to_json, write
from paddle.base.proto import framework_pb2

NOISE = ("op_callstack", "op_namescope", "op_role_var", "op_device")


def as_list(result):
    return list(result) if isinstance(result, (list, tuple)) else [result]


class Net(paddle.nn.Layer):
    def __init__(self, function):
        super().__init__()
        # Paddle cannot find a lambda's source, and has no need to rewrite it.
        is_lambda = getattr(function, "__name__", "") == "<lambda>"
        self.function = paddle.jit.not_to_static(function) if is_lambda else function

    def forward(self, inputs):
        return self.function(*inputs)


def exported(net, case, folder):
    """The graph, without the writer's paths, and the predictor's outputs by name."""
    specs = [
        paddle.static.InputSpec(
            [None if axis in case.dynamic and not at else n for axis, n in enumerate(x.shape)],
            x.dtype.name,
            f"x{at}",
        )
        for at, x in enumerate(case.inputs)
    ]
    paddle.jit.save(net, f"{folder}/model", [specs])
    program = framework_pb2.ProgramDesc.FromString(Path(folder, "model.pdmodel").read_bytes())
    program.ClearField("op_version_map")
    for op in (op for block in program.blocks for op in block.ops):
        for attr in [attr for attr in op.attrs if attr.name in NOISE]:
            op.attrs.remove(attr)

    if not case.served:
        results = as_list(net.function(*map(paddle.to_tensor, case.inputs)))
        names = [op.inputs[0].arguments[0] for op in program.blocks[0].ops if op.type == "fetch"]
        return program, {name: results[at].numpy() for at, name in enumerate(names)}
    if Path(folder, "model.pdiparams").exists():
        config = paddle.inference.Config(f"{folder}/model.pdmodel", f"{folder}/model.pdiparams")
    else:  # the predictor takes a graph without weights only in this layout
        Path(folder, "model.pdmodel").rename(Path(folder, "__model__"))
        config = paddle.inference.Config(folder)
    config.disable_glog_info()
    config.switch_ir_optim(False)
    config.disable_mkldnn()
    predictor = paddle.inference.create_predictor(config)
    for name in predictor.get_input_names():
        predictor.get_input_handle(name).copy_from_cpu(case.inputs[int(name[1:])])
    predictor.run()
    return program, {
        name: predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()
    }


def gradients(net, case):
    """Also returns the outputs."""
    inputs = {
        f"x{at}": paddle.to_tensor(x, stop_gradient=x.dtype.kind != "f") for at, x in enumerate(case.inputs)
    }
    for layer in net.sublayers():
        # An RNN keeps nothing for a gradient in eval mode.
        layer.training = case.train or isinstance(layer, (paddle.nn.LSTM, paddle.nn.GRU, paddle.nn.SimpleRNN))
    outputs = as_list(net.function(*inputs.values()))
    if outputs[0].stop_gradient or not outputs[0].is_floating_point():
        return {}, outputs
    weights = np.cos(np.arange(np.prod(outputs[0].shape))).reshape(outputs[0].shape).astype("float32")
    (outputs[0] * paddle.to_tensor(weights)).sum().backward()
    tensors = {**inputs, **{parameter.name: parameter for parameter in net.parameters()}}
    return {name: x.grad.numpy() for name, x in tensors.items() if x.grad is not None}, outputs


def record(case):
    net = Net(case.function)
    for name, tensor in net.state_dict().items():
        values = (
            RNG.uniform(0.5, 1.5, tensor.shape) if "variance" in name else RNG.normal(0, 0.5, tensor.shape)
        )
        if not any(word in name for word in ("_scale", "_state", "_accum")):
            tensor.set_value(np.round(values, 2).astype("float32"))
    net.eval()
    with tempfile.TemporaryDirectory() as folder:
        program, outputs = exported(net, case, folder)
    declared = {variable.name for variable in program.blocks[0].vars}
    inputs = {f"x{at}": x for at, x in enumerate(case.inputs)}
    inputs.update(
        {
            tensor.name: tensor.numpy()
            for tensor in (*net.parameters(), *net.buffers())
            if tensor._is_initialized()
        }
    )
    found, results = gradients(net, case) if case.grad else ({}, [])
    if case.train:
        outputs = {name: results[at].numpy() for at, name in enumerate(outputs)}
    values = {"inputs": inputs, "outputs": outputs, "gradients": found}
    return {
        "name": case.name,
        "program": base64.b64encode(program.SerializeToString()).decode(),
        "given": None,
        "train": case.train,
        "lod_passed_on": None,
        "is_export": True,
        **{
            key: {name: to_json(x) for name, x in each.items() if name in declared}
            for key, each in values.items()
        },
    }


if __name__ == "__main__":
    families = export_dense_cases, export_model_cases, export_numeric_cases, export_rare_cases
    write(record, families if paddle.__version__ < "3" else [export_later_cases], *sys.argv[1:])
