"""Paddle's predictor, which is the reference for an export's results and for its speed."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
from paddle import inference


def predictor_for(
    graph: Path, *, optimized: bool = False, onednn: bool = False
) -> Callable[..., list[np.ndarray]]:
    """`graph` is a file, or the folder of a 1.x export. `optimized` lets Paddle rewrite it."""
    weights = [] if graph.is_dir() else [str(graph.with_suffix(".pdiparams"))]
    config = inference.Config(str(graph), *weights)
    config.switch_ir_optim(optimized)
    config.enable_mkldnn() if onednn else config.disable_mkldnn()
    config.disable_glog_info()
    predictor = inference.create_predictor(config)

    def predict(inputs: Mapping[str, np.ndarray], lengths: Sequence[int] = ()) -> list[np.ndarray]:
        for name, array in inputs.items():
            handle = predictor.get_input_handle(name)
            handle.copy_from_cpu(array)
            if lengths:
                handle.set_lod([np.cumsum([0, *lengths]).tolist()])
        predictor.run()
        return [predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()]

    return predict
