"""The tensors that the operators' cases take, and how a case is written."""

from typing import NamedTuple

import numpy as np

ARRAYS = {}
_generator = np.random.default_rng(0)


class Input(NamedTuple):
    name: str


class Result:
    """A result of another operator, as an argument."""

    def __init__(self, operator, *arguments, index=0):
        self.operator, self.arguments, self.index = operator, arguments, index


def given(values, dtype="float32"):
    name = f"x{len(ARRAYS)}"
    ARRAYS[name] = np.asarray(values, dtype)
    return Input(name)


def drawn(*shape, low=-2, high=2):
    return given(_generator.uniform(low, high, shape))


def whole(values):
    return given(values, "int64")


def int32(values):
    return given(values, "int32")


X, Y = drawn(2, 3), drawn(2, 3)
UNIT, UNIT_2 = drawn(2, 3, low=0.1, high=0.9), drawn(2, 3, low=0.1, high=0.9)
LARGE = drawn(2, 3, low=1.5, high=4)
ODD = given([[1.5, np.inf, np.nan], [-np.inf, 0, -2]])
GAPS = given([[1.5, 4, np.nan], [-1, 0, -2]])
ROW, ROW_2, POSITIVE = drawn(3), drawn(3), drawn(3, low=0.5)
PAIR, PAIR_2, POSITIVE_PAIR = drawn(2), drawn(2), drawn(2, low=0.5)
TALL, SQUARE = drawn(3, 2), drawn(2, 2)
DEFINITE = given([[4, 1], [1, 3]])
CUBE, CUBE_2 = drawn(2, 2, 3), drawn(2, 3, 2)
LINE, IMAGE, VOLUME = drawn(1, 2, 4), drawn(1, 2, 4, 4), drawn(1, 2, 2, 4, 2)
DEEP, BATCH = drawn(1, 4, 2, 2), drawn(2, 2, 2, 2)
FILTER, FILTER_3D, DEPTHWISE = drawn(2, 2, 2, 2), drawn(2, 2, 1, 2, 1), drawn(2, 1, 2, 2)
SIGNAL, WINDOW = drawn(1, 8), drawn(4, low=0.1)
ZERO, HALF, TWO = given(0), given(0.5), given(2)
MASK = given([[1, 0, 1], [0, 0, 1]], "bool")
MASK_2 = given([[1, 1, 0], [0, 1, 1]], "bool")
YES, NO = given([1], "bool"), given([0], "bool")
INTS, INTS_2 = whole([[7, -5, 12], [3, 3, 8]]), whole([[2, 3, 5], [1, 3, 2]])
PLACES, COLUMN, ORDER = whole([2, 0]), whole([[2], [0]]), whole([1, 0])
RUNS, FIRST, SECOND, THREE = whole([2, 2, 0, 1, 1, 2]), whole([0]), whole([1]), int32(3)
BOXES, BOX_COUNT = given([[0, 0, 2, 2], [0.2, 0, 2, 2.2], [1.5, 1, 3, 3]]), int32([3])
COMPLEX = Result("complex", X, Y)
