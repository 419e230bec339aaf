import gzip
import io

import pytest

import hubdesc
from tests.formats.tensor_files.helpers import SAMPLES

WEIGHTS = SAMPLES / "3.3" / "fp32.pdparams"


def test_a_stream_that_cannot_give_its_bytes_says_why():
    stream = io.BytesIO()
    stream.write(WEIGHTS.read_bytes())
    with pytest.raises(hubdesc.DecodeError, match=r"seek\(0\)"):
        hubdesc.load(stream)
    stream.close()
    with pytest.raises(hubdesc.UsageError, match="closed"):
        hubdesc.load(stream)


def test_one_ranks_file_is_no_model_as_a_stream_either():
    with (
        (SAMPLES / "distributed/plain/1_0.distcp").open("rb") as file,
        pytest.raises(hubdesc.HubDescError, match="one rank's"),
    ):
        hubdesc.load(file)


def test_one_gzipped_file_opens_as_the_hint_says(tmp_path):
    (tmp_path / "w.gz").write_bytes(gzip.compress(WEIGHTS.read_bytes()))
    with pytest.raises(hubdesc.DecodeError, match="gzip.open"):
        hubdesc.load(tmp_path / "w.gz")
    with gzip.open(tmp_path / "w.gz") as stream:
        assert hubdesc.load(stream).digest == hubdesc.load(WEIGHTS).digest
