"""A restore of a part of a model leaves frozen what is frozen."""

import paddle
import pytest
from paddle import nn

import hubdesc
from tests.model.models import group


def build(classes=2):
    return group(
        body=nn.Linear(3, 3), norm=nn.BatchNorm1D(3), twin=nn.Linear(3, 3), head=nn.Linear(3, classes)
    )


def trainable(model):
    return {name.partition(".")[0] for name, param in model.named_parameters() if param.trainable}


@pytest.mark.parametrize(
    ("classes", "options"),
    [
        (2, {"exclude": "head"}),
        (5, {"strict": False}),
        (5, {"resize": "head"}),
        (1, {"convert": lambda name, array: {name: array[..., :1]} if "head" in name else None}),
    ],
    ids=["exclude", "lenient", "resize", "convert"],
)
def test_it_freezes_and_sets_the_other_attributes_but_never_unfreezes(saved, classes, options):
    source, target = build(), build(classes)
    hubdesc.select(source, "norm").freeze()
    hubdesc.select(source, "norm").unfreeze()
    hubdesc.select(source, "twin").freeze()
    hubdesc.select(source, "body").set(learning_rate=0.5)
    hubdesc.select(target, "body", "norm").freeze()
    saved(source).restore(target, **options)
    assert trainable(target) == {"head"}
    assert target.body.weight.optimize_attr["learning_rate"] == 0.5
    target.norm(paddle.rand([4, 3]))
    assert target.norm._mean.tolist() == [0, 0, 0]


def test_a_tie_does_not_unfreeze(saved):
    source, target = build(), build()
    source.twin.weight = source.body.weight
    target.twin.weight.trainable = False
    saved(source).restore(target, exclude="head")
    assert target.twin.weight is target.body.weight
    assert not target.twin.weight.trainable


def test_a_whole_restore_sets_what_was_saved(saved):
    source, target = build(), group(inner=build())
    hubdesc.select(target).freeze()
    saved(source).restore(target, rename={"": "inner"})
    assert trainable(target.inner) == trainable(source)
