"""Saving a step's number again never takes away what an adapter borrows from the run."""

import pytest
from paddle import nn

import hubdesc
from hubdesc.testing import assert_same


@pytest.fixture
def model():
    return nn.Sequential(("head", nn.Linear(4, 4)), ("body", nn.Linear(4, 4)))


def nudge(tensor):
    tensor.set_value(tensor + 1)


def lend(run, step, model, adapter):
    """Returns the weights that the adapter must give."""
    run.save(step)
    nudge(model.head.weight)
    hubdesc.save(model, adapter, base=run.load(step))
    return {name: tensor.numpy() for name, tensor in model.state_dict().items()}


@pytest.mark.parametrize("is_url", [False, True])
def test_the_only_step_with_the_borrowed_tensors_is_not_replaced(tmp_path, model, is_url):
    place = f"memory://{tmp_path.name}/run" if is_url else tmp_path / "run"
    with hubdesc.Checkpoints(place, model, keep=1) as run:
        wanted = lend(run, 1, model, tmp_path / "adapter")
        nudge(model.body.weight)
        with pytest.raises(FileExistsError, match=r"(?s)borrows tensors from step 1.*adapter-\w+\.json"):
            run.save(1)
        run.save(2)
        assert_same(run.load(2), model)
        assert_same(hubdesc.load(tmp_path / "adapter", base=run.load(1)).weights, wanted)


def test_a_step_is_replaced_while_the_borrowed_tensors_stay_in_the_run(tmp_path, model):
    with hubdesc.Checkpoints(tmp_path / "run", model) as run:
        wanted = lend(run, 1, model, tmp_path / "adapter")
        run.save(1)  # it has them still
        run.save(2)
        nudge(model.body.weight)
        run.save(2)  # step 1 has them
        assert_same(run.load(2), model)
        assert_same(hubdesc.load(tmp_path / "adapter", base=run.load(1)).weights, wanted)
