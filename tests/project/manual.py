"""The blocks of the manual. As a script, this runs one page's in their order, in the current folder.

A `python` block runs, and a `text` block after it is what it prints. A `console` block has commands with
what they print. In what is shown, `...` stands for any text. A comment before a block says that another test
runs it: `<!-- from FILE -->` for an excerpt of that file, and `<!-- run by FILE -->` for the test itself.
"""

import contextlib
import io
import re
import signal
import subprocess
import sys
import types
from pathlib import Path
from typing import NamedTuple

_BLOCK = re.compile(r"^(?:<!-- (from|run by) (\S+) -->\n)?```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
_COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:[^$\n].*\n|\n)*)", re.MULTILINE)


class Block(NamedTuple):
    mark: str
    file: str
    language: str
    code: str


def blocks_of(page):
    return [Block(*parts) for parts in _BLOCK.findall(page.read_text("utf-8"))]


def require_shown(shown, printed, source):
    pattern = ".*".join(map(re.escape, shown.split("...")))
    if not re.fullmatch(pattern, printed, re.DOTALL):
        sys.exit(f"{source}\nprints:\n{printed}\nand the page shows:\n{shown}")


def run(page):
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    sys.path[0] = str(Path.cwd())
    source, printed = "", None
    for number, block in enumerate(block for block in blocks_of(page) if not block.mark):
        if block.language == "python":
            file = Path(f".block-{number}.py").absolute()  # tracing reads a class's source
            file.write_text(source := block.code, "utf-8")
            main.__file__ = str(file)
            with contextlib.redirect_stdout(printed := io.StringIO()):
                exec(compile(source, file, "exec"), vars(main))  # noqa: S102
        elif block.language == "text":
            require_shown(block.code, printed.getvalue(), source)
        else:
            for command, shown in _COMMAND.findall(block.code):
                done = subprocess.run(command, shell=True, capture_output=True, encoding="utf-8", timeout=200)
                require_shown(shown, done.stdout + done.stderr, command)


if __name__ == "__main__":
    _runner = sys.modules["__main__"]  # kept alive while the page takes its name
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background starts without it
    run(Path(sys.argv[1]))
