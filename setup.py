"""Builds the compiled codec, and adds `python setup.py generate_proto`. The metadata is in pyproject.toml."""

import re
import shutil
import sys
import sysconfig
from pathlib import Path
from typing import ClassVar

from setuptools import Command, Extension, setup

ROOT = Path(__file__).resolve().parent

# protoc makes its output refuse any runtime older than itself. The calls that remain are the same
# from protobuf 4.25 on, and CI runs them there.
RUNTIME_GUARD = re.compile(
    r"^from google\.protobuf import runtime_version .*?\n|^_runtime_version\.Validate.*?^\)\n",
    re.MULTILINE | re.DOTALL,
)


class GenerateProto(Command):
    description = "generate the protobuf modules and their stubs from proto/"
    user_options: ClassVar = [("out=", "o", "folder to write to (default: the checkout)")]

    def initialize_options(self) -> None:
        self.out = str(ROOT)

    def finalize_options(self) -> None:
        Path(self.out).mkdir(parents=True, exist_ok=True)

    def run(self) -> None:
        from grpc_tools import protoc

        source = ROOT / "proto"
        schemas = sorted(path.relative_to(source) for path in source.rglob("*.proto"))
        options = [f"--proto_path={source}", f"--python_out={self.out}", f"--pyi_out={self.out}"]
        if protoc.main(["protoc", *options, *(schema.as_posix() for schema in schemas)]):
            raise SystemExit("protoc failed")
        for schema in schemas:
            module = Path(self.out, schema.with_name(f"{schema.stem}_pb2.py"))
            module.write_text(RUNTIME_GUARD.sub("", module.read_text("utf-8")), "utf-8", newline="\n")
            # Beside its module, where a user's protoc finds it in any kind of install.
            shutil.copyfile(source / schema, Path(self.out, schema))


def codec_files(pattern: str) -> list[str]:
    return sorted(path.relative_to(ROOT).as_posix() for path in ROOT.glob(f"hubdesc/values/c/{pattern}"))


CODEC = Extension(
    "hubdesc.values._compiled",
    sources=codec_files("*.c"),
    depends=codec_files("*.h"),
    # Debian's Python would build it with -O2, and much of its time goes to calls into Python.
    extra_compile_args=["-O3", "-fno-plt"] if sys.platform == "linux" else [],
    py_limited_api=True,
    optional=True,  # where it cannot be built, the Python codec does all the work
)
# A free-threaded Python has no stable ABI.
COMPILED = {"ext_modules": [CODEC], "options": {"bdist_wheel": {"py_limited_api": "cp310"}}}

setup(
    cmdclass={"generate_proto": GenerateProto},
    **({} if sysconfig.get_config_var("Py_GIL_DISABLED") else COMPILED),
)
