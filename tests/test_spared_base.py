"""An adapter is never written over a model that it needs."""

import pytest
from paddle import nn

import hubdesc


def test_the_root_of_a_chain_stays(tmp_path):
    model = nn.Linear(2, 2)
    hubdesc.save(model, tmp_path / "root")
    hubdesc.save(model, tmp_path / "first", base=tmp_path / "root")
    first = hubdesc.load(tmp_path / "first", base=tmp_path / "root")
    with pytest.raises(FileExistsError, match="the base is here"):
        hubdesc.save(model, tmp_path / "root", base=first, overwrite=True)


@pytest.mark.filterwarnings("ignore:a .safetensors file holds")
def test_a_foreign_base_in_a_repository_stays(tmp_path):
    model, repository = nn.Linear(2, 2), tmp_path / "repository"
    (repository / ".git").mkdir(parents=True)
    hubdesc.save(model, tmp_path / "module")
    hubdesc.load(tmp_path / "module").export(repository / "model.safetensors")
    with pytest.raises(FileExistsError, match="the base is here"):
        hubdesc.save(model, repository, base=repository, overwrite=True)
