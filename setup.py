"""Adds `python setup.py generate_proto`. The metadata is in pyproject.toml."""

import re
from pathlib import Path
from typing import ClassVar

from setuptools import Command, setup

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


setup(cmdclass={"generate_proto": GenerateProto})
