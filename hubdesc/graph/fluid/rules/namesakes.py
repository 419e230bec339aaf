"""What Paddle 3 added. In a .pdmodel, each has the names and the arguments of the graph's operator."""

from __future__ import annotations

from hubdesc.graph.fluid.schema import REQUIRED, Attribute, Rule, dtype, flag, integer, integers, number
from hubdesc.graph.operators import OPERATORS, Kind

_SLOTS = {Kind.TENSOR: "", Kind.OPTIONAL_TENSOR: "?"}
_ATTRIBUTES = {
    Kind.BOOL: flag(REQUIRED),
    Kind.INT: integer(),
    Kind.FLOAT: number(),
    Kind.TEXT: Attribute(REQUIRED, lambda value: type(value) is str),
    Kind.INTS: integers(),
    Kind.INTS_OR_TENSORS: integers(),
    Kind.NUMBER_OR_TENSOR: number(),
    Kind.DTYPE: dtype(-1),
}


def _rules(operators: str, outputs: str = "out") -> dict[str, Rule]:
    rules = {}
    for operator in operators.split():
        kinds = OPERATORS[operator].arguments.items()
        inputs = " ".join(name + _SLOTS[kind] for name, kind in kinds if kind in _SLOTS)
        attributes = {name: _ATTRIBUTES[kind] for name, kind in kinds if kind not in _SLOTS}
        rules[operator] = Rule(inputs, outputs, attributes)
    return rules


NAMESAKES = {
    **_rules(
        """binomial bitwise_left_shift bitwise_right_shift copysign depthwise_conv2d_bias
        embedding_with_scaled_gradient gammaincc gammaln linear_v2 lp_pool2d lu_solve masked_fill
        matrix_rank_atol_rtol nansum reduce_as rint shape64 standard_gamma std swiglu trunc_divide var"""
    ),
    **_rules("fractional_max_pool2d fractional_max_pool3d", "out mask?"),
    **_rules("max_with_index min_with_index", "values indices"),
    **_rules("median", "out medians?"),
    **_rules("rms_norm", "y invvar?"),
    **_rules("slogdet_v2", "sign logdet"),
    **_rules("svdvals", "s"),
    "baddbmm": Rule("Input X Y", to="baddbmm Beta Alpha", Beta=number(1.0), Alpha=number(1.0)),
    "range_v2": Rule("Start End Step", to=lambda g, op, *given: g.range_v2(*given, given[0].dtype)),
}
