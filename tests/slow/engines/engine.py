"""Runs exports in one engine: `python -m tests.slow.engines.engine NAME JOBS.json`. It needs NumPy beside it.

A job is a graph's file, whether the engine's passes are off, and pairs of files for inputs and outputs.
If the engine fails, a text file takes the place of the outputs.
"""

import json
import os
import signal
import sys
from pathlib import Path

import numpy as np

from tests.slow.toolkits.offline import stay_on_loopback

JOB_SECONDS = 120


def paddle_predictor(graph, is_plain):
    from paddle import inference

    weights = graph.with_suffix(".pdiparams")
    config = inference.Config(str(graph), str(weights) if weights.exists() else "")
    config.disable_glog_info()
    if is_plain:
        config.switch_ir_optim(False)
        getattr(config, "disable_mkldnn", lambda: None)()  # in Paddle 2 it is off already
    predictor = inference.create_predictor(config)

    def predict(inputs):
        assert predictor.get_input_names() == list(inputs), predictor.get_input_names()
        for name, array in inputs.items():
            predictor.get_input_handle(name).copy_from_cpu(array)
        predictor.run()
        return [predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()]

    return predict


def openvino_model(graph, is_plain):
    import openvino

    # Without the hint, it computes in bfloat16 on a processor that can.
    model = openvino.Core().compile_model(str(graph), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return lambda inputs: model(inputs).to_tuple()


def onnxruntime_session(graph, is_plain):
    import onnxruntime

    session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)


ENGINES = {"paddle": paddle_predictor, "openvino": openvino_model, "onnxruntime": onnxruntime_session}


def run(engine, graph, is_plain, files):
    try:
        predict = ENGINES[engine](Path(graph), is_plain)
        for inputs, outputs in files:
            arrays = {name[3:]: array for name, array in np.load(inputs).items() if name.startswith("in_")}
            np.savez(outputs, *predict(arrays))
    except Exception as error:
        for _, outputs in files:
            Path(outputs).with_suffix(".txt").write_text(f"{type(error).__name__}: {error}")


def main(engine, listing):
    stay_on_loopback(Path(listing).with_name("hosts.txt"))
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    if engine == "paddle":  # the others start threads as they are imported, which a fork would lose
        import paddle

        paddle.disable_signal_handler()
    jobs = json.loads(Path(listing).read_text())
    # One child serves all jobs, and another goes on after a job that crashes the engine.
    while jobs:
        reading, writing = os.pipe()
        if not (child := os.fork()):
            for job in jobs:
                signal.alarm(JOB_SECONDS)
                os.write(writing, b".")
                run(engine, *job)
            os._exit(0)
        os.close(writing)
        with os.fdopen(reading, "rb") as pipe:
            jobs = jobs[len(pipe.read()) :]
        os.waitpid(child, 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
