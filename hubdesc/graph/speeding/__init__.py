"""A program in the spellings that Paddle's CPU kernels run fastest. For running only, never for storing.

Results keep their slots. Nothing is computed ahead, so the weights may change and learn.
"""

from hubdesc.graph.program import Program, slots_filled
from hubdesc.graph.speeding.numbers import with_numbers_folded, with_numbers_fused
from hubdesc.graph.speeding.patches import with_fewer_patches


def for_the_cpu(program: Program) -> Program:
    """It may leave steps that nothing reads."""
    computed = slots_filled(program).difference(program.tensors.values())
    return with_fewer_patches(with_numbers_fused(with_numbers_folded(program)), computed)
