"""What a stored graph needs that hubdesc refuses or lacks, and whether it fits its descriptor."""

from __future__ import annotations

from collections.abc import Iterator

from hubdesc.descriptor.graph import StoredGraph
from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.descriptor.specs import stored_tensors
from hubdesc.errors import DecodeError, bullets
from hubdesc.programs.pir.codec import PART, read_programs
from hubdesc.programs.pir.operators import OPERATORS
from hubdesc.programs.pir.program import Programs, operators_used


def unsupported_features(graph: StoredGraph) -> list[str]:
    """The operators outside the sets, in any block. A malformed graph is a `DecodeError`."""
    return unlisted_operators(read_programs(graph))


def unlisted_operators(programs: Programs) -> list[str]:
    return sorted(operators_used(programs) - OPERATORS.keys())


def check_fit(programs: Programs, desc: ModuleDesc) -> None:
    if problems := list(dict.fromkeys(_misfits(programs, desc))):
        raise DecodeError(f"the graph does not fit the descriptor:{bullets(problems)}", file=PART)


def _misfits(programs: Programs, desc: ModuleDesc) -> Iterator[str]:
    stored = stored_tensors(desc)
    for name, signature in desc.signatures.items():
        if name not in programs:
            yield f"it lacks the signature {name!r}"
            continue
        if len(programs[name]["eval"].body.outputs) != len(signature.outputs):
            yield f"{name!r} does not have {len(signature.outputs)} outputs"
        for program in programs[name].values():
            if len(program.body.inputs) != len(signature.inputs):
                yield f"{name!r} does not have {len(signature.inputs)} inputs"
            yield from (
                f"it reads {key!r}, which is not stored" for key in program.tensors if key not in stored
            )
