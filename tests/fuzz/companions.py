"""The files that may come with a module and that no digest covers: its signature, and a writer's record."""

import functools
import json
import tempfile
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric import ec

import hubdesc
from hubdesc.store.layout import RECORD
from tests.building import files_in, version_of, write_version

KEY = ec.derive_private_key(7, ec.SECP256R1())
USERS_FILES = {"notes.txt": b"mine", "data/train.csv": b"1,2", "../beside.txt": b"mine too"}


@functools.cache
def _signed():
    scratch = tempfile.TemporaryDirectory()
    hubdesc.sign(write_version(Path(scratch.name), 1), KEY)
    return scratch, Path(scratch.name, "hubdesc.sig").read_bytes()


def signature_seeds():
    return [_signed()[1]]


def check_signature(data):
    folder = Path(_signed()[0].name)
    (folder / "hubdesc.sig").write_bytes(data)
    assert version_of(hubdesc.load(folder, public_key=KEY.public_key())) == 1


def record_seeds():
    with tempfile.TemporaryDirectory() as folder:
        own = files_in(write_version(Path(folder), 2))
    return [json.dumps([*sorted(own), *USERS_FILES, "hubdesc.sig"]).encode()]


def save_over_record(data):
    with tempfile.TemporaryDirectory() as scratch:
        folder = write_version(Path(scratch, "module"), 1)
        (folder / "data").mkdir()
        for name, content in {**USERS_FILES, f"{RECORD}0": data}.items():
            (folder / name).write_bytes(content)
        assert version_of(hubdesc.load(write_version(folder, 2))) == 2
        assert {name: (folder / name).read_bytes() for name in USERS_FILES} == USERS_FILES
