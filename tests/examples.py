"""Values and models that several test files use."""

import dataclasses
import datetime as dt
import decimal
import enum
import pathlib
import typing
import uuid
from collections import OrderedDict

import numpy as np

import hubdesc

ROOT = pathlib.Path(__file__).parents[1]
PADDLEHUB = ROOT / "tests" / "data" / "paddlehub"
FORMAT_1 = ROOT / "tests" / "data" / "format-1"


class Color(enum.Enum):
    RED = 1
    BLUE = 2


class Point(typing.NamedTuple):
    x: int
    y: float = 0.0


@dataclasses.dataclass(frozen=True)
class Config:
    name: str
    sizes: tuple[int, ...] = ()
    color: Color | None = None


def registry():
    made = hubdesc.Registry()
    for cls in (Color, Point, Config):
        made.register(cls, f"test.{cls.__name__}")
    return made


def every_kind_of_value():
    """The format-1 sample stores this, so what is here stays as it is."""
    zone = dt.timezone(dt.timedelta(hours=8), "CST")
    return {
        "scalars": [None, True, False, 0, -(2**63), 2**200, -0.0, float("inf"), 1 - 2j, "飞桨", "\ud800"],
        "bytes": (b"\0\xff", bytearray(b"ab")),
        "sets": [{1, 2}, frozenset({"a", (1, 2.0)}), set()],
        "keys": [{2: "int", -1: None}, {1: 0, "1": 1, (1,): 2, None: 3}, OrderedDict(b=1, a=2)],
        "runs": [list(range(20)), [0.5] * 20, list("abcdefghijklmnopqrst"), ["a\nb"] * 20],
        "vocab": {f"word{i}": i for i in range(20)},
        "records": [{"step": i, "best": i == 3, "loss": 1 / (i + 1)} for i in range(20)],
        "range": range(1, 2**70, 3),
        "numpy": [np.arange(6, dtype="<f2").reshape(2, 3), np.int8(-3), np.zeros(2, "<i2,<U3")],
        "paths": [pathlib.PurePosixPath("a/b"), pathlib.PureWindowsPath("C:/a")],
        "times": [dt.date(2020, 2, 29), dt.datetime(2020, 1, 1, 1, 2, 3, 4, zone), dt.timedelta(-1, 2, 3)],
        "others": [decimal.Decimal("-1.10E+5"), uuid.UUID(int=7)],
        "objects": [Config("a", (1, 2), Color.BLUE), Point(1, 2.0), hubdesc.ObjectSpec("acme.X", {"a": [1]})],
    }


def full_descriptor():
    decay = hubdesc.ObjectSpec("L2Decay", {"coeff": 1e-7})
    clip = hubdesc.ObjectSpec("ClipGradByNorm", {"clip_norm": 0.5})
    weight = hubdesc.ParamSpec(shape=(2, 3), regularizer=decay, clip=clip, optimize_attr={"k": [1]})
    tensor = hubdesc.TensorSpec("x", "words", (-1, 3), "int64")
    return hubdesc.ModuleDesc(
        params={
            "a.w": weight,
            "a.b": hubdesc.ParamSpec(trainable=False, do_model_average=False),
            "t": weight,
        },
        variables={
            "n": hubdesc.VarSpec(persistable=True, shape=(), dtype="int64"),
            "tmp": hubdesc.VarSpec(stop_gradient=True, block_id=2),
        },
        signatures={"run": hubdesc.Signature(inputs=(tensor,), outputs=(tensor, tensor))},
        default_signature="run",
        ties={"t": "a.w"},
        info={"name": "模型", "version": "1.10"},
        extra_info={"labels": ["a", "b"], 3: np.array([np.nan])},
        optimizer=hubdesc.ObjectSpec("SGD", {"learning_rate": 0.1}),
    )
