"""Paddle's own files, opened as a user would: alone, or as one file of a sound folder."""

import collections
import dataclasses
import pickle
import shutil
import tempfile
from pathlib import Path

import numpy as np
from safetensors.numpy import save

import hubdesc
from hubdesc.graph import cutting, reading, stored
from hubdesc.overview import overview_of
from tests.examples import ROOT

DATA = ROOT / "tests" / "data"


def use(path, **options):
    module = hubdesc.load(path, **options)
    for name, spec in module.desc.params.items():
        array = module.weights[name]
        assert (array.shape, array.dtype.name) == (spec.shape, spec.dtype)
    dict(module._contents.optimizer_state)
    overview_of(module._contents)
    assert hubdesc.ModuleDesc.from_bytes(module.desc.to_bytes()) == module.desc
    hubdesc.verify(path, **options)
    if module.desc.signatures:
        cut_somewhere(module._contents.graph(), module.desc)


def cut_somewhere(graph, desc):
    """A graph that can run can be cut, into one that can run."""
    try:
        graph = reading.read_graph(graph, desc)
    except hubdesc.UnsupportedError:  # of another format
        return
    points = list(cutting.cut_points(graph, desc))
    if points:
        smaller, desc = cutting.cut(graph, desc, points[len(points) // 2 :: 5])
        smaller = reading.read_graph(stored.write_graph(smaller), desc)
        assert reading.unsupported_in(graph) or not reading.unsupported_in(smaller)


def open_file(name, data):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_bytes(data)
        use(Path(folder, name))


def pickle_seeds():
    array = np.arange(6, dtype=">f4").reshape(2, 3).T
    split = {"w": {"OriginShape": (2, 2), "slices": ["w@@.0", "w@@.1"]}}
    made = [
        {"w@@.0": np.ones(3), "w@@.1": np.ones(1), "UnpackBigParamInfor@@": split},
        [collections.OrderedDict(a=("n", array), b=("n", array.copy("F"))), {1j, b"x"}, np.array(["a"])],
    ]
    names = ["3.3/tied.pdparams", "2.6/checkpoint.pdparams", "1.8-python2/dynamic.pdparams"]
    written = [(DATA / "weights" / name).read_bytes() for name in names]
    return written + [pickle.dumps(value, protocol) for value in made for protocol in (2, 4, 5)]


def safetensors_seeds():
    return [save({"a": np.ones((2, 3), "float32"), "b": np.ones((), "uint16")}, {"format": "np", "by": "x"})]


@dataclasses.dataclass
class FileOfFolder:
    folder: str
    name: str
    seed: bytes = b""  # for a file that the folder lacks

    def seeds(self):
        return [self.seed or (DATA / self.folder / self.name).read_bytes()]

    def open_folder(self, data):
        with tempfile.TemporaryDirectory() as folder:
            shutil.copytree(DATA / self.folder, folder, dirs_exist_ok=True, ignore=_NO_PARTS)
            Path(folder, self.name).write_bytes(data)
            use(folder)


_NO_PARTS = shutil.ignore_patterns("*.npz", "source.pdparams", "names.json", "static.*")
_MODULE_CODE = b"""import paddlehub as hub
@moduleinfo(name="net", version="1.0", summary="a" "b", author=AUTHOR, meta=(1, {"x": -2}))
class Net(hub.Module): pass
"""
FILES_OF_FOLDERS = {
    "module_code": FileOfFolder("exports/2.6/control", "module.py", _MODULE_CODE),
    "optimizer_states": FileOfFolder("weights/1.8", "dynamic.pdopt"),
    "shard_indexes": FileOfFolder("weights/sharded", "model.safetensors.index.json"),
    "rank_metadata": FileOfFolder("weights/distributed/replicas", "0.metadata"),
    "flat_rank_metadata": FileOfFolder("weights/distributed/flattened", "0.metadata"),
    "rank_files": FileOfFolder("weights/distributed/replicas", "1_0.distcp"),
    "export_loops": FileOfFolder("exports/2.6/control", "model.pdmodel"),
    "export_json_norms": FileOfFolder("exports/3.3/classifier", "model.json"),
    "export_programs": FileOfFolder("exports/2.6/classifier", "model.pdmodel"),
    "export_json": FileOfFolder("exports/3.3/control", "model.json"),
    "export_weights": FileOfFolder("exports/2.6/control", "model.pdiparams"),
    "export_names": FileOfFolder("exports/2.6/control", "model.pdiparams.info"),
}
