"""Says in a few lines why a model cannot be traced: the cause, the user's line, and what to do."""

from __future__ import annotations

import inspect
import itertools
import linecache
import re
import textwrap
import traceback
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import paddle

from hubdesc.errors import EncodeError, HubDescError
from hubdesc.trace.patches.recording import eager_method
from hubdesc.trace.patches.rewriting import source_line
from hubdesc.trace.patches.values import EndlessIteration

_HUBDESC = Path(__file__).parents[1]
_PADDLE, _NUMPY, _PYTHON = (Path(inspect.getfile(module)).parent for module in (paddle, np, inspect))
_WIDTH = 240

_BRANCH = (
    "Python needs the truth of a tensor or of a dynamic size",
    "A graph holds only the `if` and `while` statements of functions in a source file, and not the "
    "filter of a comprehension. Write one, use paddle.where, or fix that axis in input_spec.",
)
_VALUES = (
    "Python or NumPy needs the values of a tensor, or a dynamic size",
    "Compute with Paddle's operators, or fix that axis in input_spec.",
)
_UNDEFINED = (
    "a variable is a tensor on only one side of a branch on a tensor or a dynamic size",
    "Give it a tensor on both sides, or fix that axis in input_spec.",
)
# By what Paddle says.
_CAUSES = {
    r"bool\(Tensor\) is not supported": _BRANCH,
    r"(int|float|complex)\(Tensor\) is not supported|'(numpy|tolist)' only can be called": _VALUES,
    r"UndefinedVar": _UNDEFINED,
    r"Value' object cannot be interpreted as an integer|must be real number, not [\w.]*Value": _VALUES,
}
_LOOP_HINT = "Use a for statement, or an operator that takes the whole axis, or fix that axis in input_spec."
_GENERAL_HINT = (
    "The whole error is this one's __cause__. Without input_spec, the model is saved without a graph."
)


def refusal(opening: str, method: Any, error: Exception) -> EncodeError:
    """For an error that `method` raised while it was traced."""
    cause, hint = in_brief(error), _GENERAL_HINT
    if isinstance(error, EndlessIteration):
        cause, hint = str(error), _LOOP_HINT
    elif isinstance(error, HubDescError) and error.hint:
        hint = error.hint
    elif any(Path(file).is_relative_to(_NUMPY) for file, _ in _frames(error)):
        cause, hint = _VALUES
    for pattern, known in _CAUSES.items():
        if re.search(pattern, str(error)):
            cause, hint = known
    place = raised_at(error) or defined_at(method)
    return EncodeError(f"{opening}{cause}{place}", hint=hint)


def in_brief(error: Exception) -> str:
    """The error's type and first paragraph, without the C++ frames that Paddle may put before it."""
    text = error.problem if isinstance(error, HubDescError) else str(error)
    text = text.rpartition("Error Message Summary:")[2].lstrip("-\n ").partition("\n\n")[0]
    text = re.sub(r"\s*(\[Hint: |\(at \S+:\d+\)).*", "", text, flags=re.DOTALL)
    words = " ".join(text.split())
    return f"{type(error).__name__}: {words[:_WIDTH]}{'...' if words[_WIDTH:] else ''}"


def raised_at(error: BaseException) -> str:
    return users_line(_frames(error))


def was_caught_by_the_model(error: BaseException) -> bool:
    """A traceback starts at the frame that caught it."""
    return bool(users_line(_frames(error)[:1]))


def _frames(error: BaseException) -> list[tuple[str, int]]:
    return [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]


def called_at(callstack: Sequence[str]) -> str:
    """From the lines that Paddle keeps with a traced operator."""
    frames = re.findall(r'^  File "(.*)", line (\d+)', "\n".join(callstack), flags=re.MULTILINE)
    inside = itertools.dropwhile(lambda frame: not Path(frame[0]).is_relative_to(_HUBDESC), frames)
    return users_line((file, int(line)) for file, line in inside)


def defined_at(method: Any) -> str:
    function = method.forward if isinstance(method, paddle.nn.Layer) else method
    code = getattr(inspect.unwrap(eager_method(function) or function), "__code__", None)
    return users_line([(code.co_filename, code.co_firstlineno)] if code else [])


def users_line(stack: Iterable[tuple[str, int]]) -> str:
    """The innermost line of the model's own code, as a further line of a message."""
    for file, line in reversed([source_line(*frame) for frame in stack]):
        if is_users(Path(file)):
            source = textwrap.shorten(linecache.getline(file, line), _WIDTH, placeholder="...")
            return f"\n  {file}:{line}: {source}".rstrip(": ")
    return ""


def is_users(file: Path) -> bool:
    if file.is_relative_to(_PADDLE):
        return file.is_relative_to(_PADDLE / "vision" / "models")
    is_pythons = file.is_relative_to(_PYTHON) and "site-packages" not in file.parts
    is_library = is_pythons or file.is_relative_to(_HUBDESC) or file.is_relative_to(_NUMPY)
    is_wrapper = "decorator" in (file.stem, file.parent.name)  # Paddle 3.0's functions pass through it
    return not (is_library or is_wrapper or file.name.startswith(("<frozen", "<decorator")))
