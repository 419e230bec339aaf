"""The same adaptation from each kind of file, as Paddle and safetensors write them."""

import paddle
import pytest
import safetensors.numpy
from paddle import nn
from paddle.static import InputSpec

import hubdesc
from tests.model.models import arrays, group, randomized, values


def build(words, classes):
    model = group(words=nn.Embedding(words, 4), bn=nn.BatchNorm1D(4), head=nn.Linear(4, classes))
    model.register_buffer("scale", paddle.rand([3]))
    return randomized(model)


WRITERS = {
    "module": hubdesc.save,
    "pdparams": lambda model, path: paddle.save(model.state_dict(), path),
    "safetensors": lambda model, path: safetensors.numpy.save_file(arrays(model), path),
    "export": lambda model, path: paddle.jit.save(model, path, [InputSpec([None], "int64")]),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_a_backbone_with_more_words_goes_under_a_new_head(tmp_path, kind):
    source, target = build(5, 2), group(net=build(7, 3).to(dtype="float64"))
    WRITERS[kind](source, path := str(tmp_path / "m"))
    options = {"rename": {"": "net"}, "exclude": "net.head"}
    if kind == "export":  # which lacks the unused buffer
        options = {"match": "internal", "exclude": ["net.head", "net.scale"]}
    head = values(target.net.head)
    report = hubdesc.load(path).restore(target, resize="net.words", cast=True, **options)
    assert report == hubdesc.Report()
    assert target.net.words.weight[:5].tolist() == source.words.weight.tolist()
    assert target.net.bn._variance.tolist() == source.bn._variance.tolist()
    assert (target.net.scale.tolist() == source.scale.tolist()) == (kind != "export")
    assert values(target.net.head) == head


def test_a_second_name_that_state_dict_gives_is_no_misfit(tmp_path):
    source, target = nn.Linear(2, 2), nn.Linear(2, 2)
    for model in (source, target):
        model.register_state_dict_hook(lambda state: state.update(decoder=state["weight"]))
    paddle.save(source.state_dict(), path := str(tmp_path / "m.pdparams"))
    assert hubdesc.load(path).restore(target) == hubdesc.Report()
    assert values(target) == values(source)
