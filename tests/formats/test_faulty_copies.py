"""An error about a faulty file ends with a way forward."""

import pickle

import pytest

import hubdesc


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("model.pdmodel", b"\x0a\xff\xff"),
        ("model.pdparams", b"\x80\x02}(K\x01u."),
        ("model.zip", b"PK\x03\x04cut"),
    ],
)
def test_a_faulty_file_is_to_be_fetched_again(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(hubdesc.DecodeError) as caught:
        hubdesc.load(tmp_path / name)
    assert name in caught.value.file and "again" in caught.value.hint


def test_a_sound_file_without_tensors_is_not(tmp_path):
    (tmp_path / "notes.pdparams").write_bytes(pickle.dumps({"epoch": 3}, protocol=4))
    with pytest.raises(hubdesc.DecodeError, match="holds no tensors") as caught:
        hubdesc.load(tmp_path / "notes.pdparams")
    assert "again" not in caught.value.hint
