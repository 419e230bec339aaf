import pytest

from hubdesc.formats import weights
from hubdesc.store.system import read_at
from tests.formats.tensor_files.helpers import TABLE, dump, ones


@pytest.mark.parametrize("is_tied", [True, False])
def test_inspect_reads_only_a_sample_of_namesakes(run, tmp_path, monkeypatch, is_tied):
    arrays = {"a": ones(2**20), "b": ones(2**20, value=1 if is_tied else 2)}
    path, counts = dump(tmp_path / "m.pdparams", {**arrays, TABLE: {"a": "w_0", "b": "w_0"}}), []
    monkeypatch.setattr(weights, "read_at", lambda *given: counts.append(read_at(*given)) or counts[-1])
    assert run("inspect", "--json", path).json["ties"] == ({"b": "a"} if is_tied else {})
    assert 0 < sum(counts) < 10_000
