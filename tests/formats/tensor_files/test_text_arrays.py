"""Protocol 2 stores an array's bytes as UTF-8, which is decoded block by block."""

import pickle

import numpy as np
import pytest

import hubdesc


def written(tmp_path, array, change=lambda data: data):
    path = tmp_path / "m.pdparams"
    path.write_bytes(change(pickle.dumps({"w": array}, protocol=2)))
    return path


@pytest.mark.parametrize("lead", [0, 1])
@pytest.mark.parametrize("byte", [0x7F, 0x80, 0xBF, 0xC0, 0xFF])
def test_every_byte_and_a_character_that_lies_in_two_blocks(tmp_path, lead, byte):
    array = np.array([0] * lead + [byte] * 300_000 + [*range(256)], np.uint8)
    assert hubdesc.load(written(tmp_path, array)).weights["w"].tobytes() == array.tobytes()


@pytest.mark.parametrize(
    "bad", [b"\xc4\x80", b"\xc1\x80", b"\xc3\xc3", b"\x80\x80", b"\xc3a", b"a\xc1", b"aa"]
)
def test_text_that_stands_for_other_bytes_is_refused(tmp_path, bad):
    array = np.array([1] * 9_000 + [0xFF] + [2] * 9_000, np.uint8)
    path = written(tmp_path, array, lambda data: data.replace(b"\x01\xc3\xbf\x02", b"\x01" + bad + b"\x02"))
    with pytest.raises(hubdesc.IntegrityError, match="damaged"):
        hubdesc.load(path).weights["w"]
    assert hubdesc.verify(path).changed == hubdesc.verify(path, finite=True).changed == [path.name]
