"""A program in the spellings that Paddle's CPU kernels run fastest. For running only, never for storing.

Results keep their slots. Nothing is computed ahead, so the weights may change and learn.
"""

from hubdesc.graph.program import Program, slots_filled
from hubdesc.graph.speeding.numbers import with_numbers_folded, with_numbers_fused
from hubdesc.graph.speeding.patches import with_fewer_patches


def for_the_cpu(mode: str, program: Program) -> Program:
    """It may leave steps that nothing reads."""
    computed = slots_filled(program).difference(program.tensors.values())
    if mode == "train":  # in eval mode it saves little, and doubles the distance from the predictor's results
        program = with_numbers_folded(program)
    return with_fewer_patches(with_numbers_fused(program), computed)
