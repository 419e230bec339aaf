"""What every entry of the table of weight files gets without asking."""

import pytest

import hubdesc
from hubdesc.formats import kinds
from hubdesc.formats.pickled.arrays import StoredArray
from hubdesc.formats.tensor_files.file_formats import FORMATS, FileFormat, Parsed
from hubdesc.formats.weights import TensorLocation


def test_an_array_that_its_reader_did_not_check_must_lie_within_the_file(tmp_path, monkeypatch):
    def read(tree, path, file, max_bytes):
        return Parsed({"w": StoredArray(TensorLocation(path, 4, (3,), "uint8"))})

    monkeypatch.setitem(kinds._OPENINGS, "bytes", rb"BYTE")
    monkeypatch.setitem(FORMATS, "bytes", FileFormat("bytes", read))
    (tmp_path / "model").write_bytes(b"BYTE\x01\x02\x03")
    assert hubdesc.load(tmp_path).weights["w"].tolist() == [1, 2, 3]
    (tmp_path / "model").write_bytes(b"BYTE\x01\x02")
    assert hubdesc.verify(tmp_path).changed == ["model"]
    with pytest.raises(hubdesc.IntegrityError, match="the file is cut"):
        hubdesc.load(tmp_path)
