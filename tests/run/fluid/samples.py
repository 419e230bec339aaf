"""The PaddleHub sample modules and their expected values."""

import json
import warnings
from pathlib import Path

import numpy as np

import hubdesc

FOLDER = Path(__file__).parents[2] / "data" / "paddlehub"
EXPECTED = {
    path.parent.name: json.loads(path.read_text("utf-8")) for path in sorted(FOLDER.glob("*/expected.json"))
}


def load(name):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*has a processor")
        return hubdesc.load(FOLDER / name / "module")


def arrays(name, signature, side):
    """The recorded values of a signature's "in" or "out" side."""
    values = []
    with np.load(FOLDER / name / "io.npz") as io:
        while (key := f"{signature}.{side}.{len(values)}") in io:
            values.append(hubdesc.Ragged(io[key], io[f"{key}.lod"]) if f"{key}.lod" in io else io[key])
    return values
