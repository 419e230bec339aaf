"""Runs one signature of an operator set's sample, for its writer and its test alike."""

import numpy as np
import paddle


def run(layer, signature, specs, arrays):
    paddle.seed(1)
    outputs = layer(*(arrays[spec.name] for spec in specs), signature=signature)
    return [output.numpy() for output in (outputs if isinstance(outputs, tuple) else [outputs])]


def as_rows(arrays):
    """Flat lists of short numbers. The signature has the shapes and dtypes."""
    reals = (array.ravel().view(array.real.dtype) for array in arrays)
    return [
        [float(str(x)) if np.issubdtype(row.dtype, np.floating) else int(x) for x in row] for row in reals
    ]
