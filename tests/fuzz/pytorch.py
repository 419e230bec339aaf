"""PyTorch's files, with one value of their pickle changed inside a sound container."""

import io
import pickletools
import zipfile

from tests.examples import ROOT
from tests.fuzz.mutation import mutate_bytes, mutate_pickle

DATA = ROOT / "tests/data/pytorch"
_NAMES = ("views.pt", "views_old.pt", "views_big_endian.pt", "lightning.ckpt", "whole.pt", "whole_old.pt")
_PICKLES_BEFORE_THE_VALUE = 3


def seeds():
    return [(DATA / name).read_bytes() for name in (*_NAMES, "refused/quantized.pt")]


def mutate(data, rng):
    try:
        return (_in_zip if data.startswith(b"PK") else _in_pickles)(data, rng)
    except Exception:  # an input that earlier changes have broken, in whatever way
        return mutate_bytes(data, rng)


def _in_zip(data, rng):
    method, result = rng.choice((zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)), io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(result, "w", method) as new:
        for name in dict.fromkeys(old.namelist()):
            content = old.read(name)
            new.writestr(name, mutate_pickle(content, rng) if name.endswith("data.pkl") else content)
    return result.getvalue()


def _in_pickles(data, rng):
    file, ends = io.BytesIO(data), []
    for _ in range(_PICKLES_BEFORE_THE_VALUE + rng.choice((1, 1, 1, 2))):
        list(pickletools.genops(file))
        ends.append(file.tell())
    start, end = ends[-2:]
    return data[:start] + mutate_pickle(data[start:end], rng) + data[end:]
