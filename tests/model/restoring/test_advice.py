import ast
import re

import pytest
from paddle import nn
from paddle.vision import models

import hubdesc
from tests.model.models import Net, arrays, group, state


def advice(module, model, **options):
    """The arguments that the error proposes, once it is sure that they work, and its text."""
    before = state(model)
    with pytest.raises(hubdesc.MismatchError) as caught:
        module.restore(model, **options)
    assert state(model) == before
    text = str(caught.value)
    found = {name: ast.literal_eval(value) for name, value in re.findall(r"(?m)^  (\w+)=(.*?)  ", text)}
    assert "it would fit:" in text
    assert module.restore(model, **options | found) == hubdesc.Report()
    return found, text


def blocks(count=2):
    return nn.LayerList([group(fc=nn.Linear(3, 3), norm=nn.LayerNorm(3)) for _ in range(count)])


def test_a_prefix_is_added_removed_or_changed(saved):
    assert advice(saved(Net()), group(body=Net()))[0] == {"rename": {"": "body"}}
    assert advice(saved(group(a=group(b=Net()))), Net())[0] == {"rename": {"a.b": ""}}
    assert advice(saved(group(a=blocks())), group(b=blocks()))[0] == {"rename": {"a": "b"}}
    assert advice(saved(group(a=nn.Linear(2, 3))), nn.Linear(2, 3))[0] == {"rename": {"a": ""}}


def test_two_prefixes(saved):
    module = saved(group(backbone=Net(), head=group(fc=nn.Linear(2, 7))))
    model = Net()
    model.classifier = nn.Linear(2, 7)
    assert advice(module, model)[0] == {"rename": {"backbone": "", "head.fc": "classifier"}}
    assert advice(module, model, rename={"backbone": ""})[0]["rename"]["head.fc"] == "classifier"


def test_what_is_in_place_stays_there(saved):
    module = saved(group(a=blocks(), b=blocks(), fc=nn.Linear(3, 2)))
    model = group(body=group(a=blocks(), b=blocks()), fc=nn.Linear(3, 2))
    assert advice(module, model)[0] == {"rename": {"fc": "fc", "": "body"}}


def test_a_student_is_told_from_its_teacher_by_shapes_or_not_at_all(saved):
    found, text = advice(saved(group(teacher=Net(classes=9), student=Net())), Net())
    assert found == {"rename": {"student": ""}, "exclude": "teacher"}
    assert "as well" not in text
    assert "'student': '' would fit as well" in advice(saved(group(teacher=Net(), student=Net())), Net())[1]


def test_each_kind_of_misfit_gets_its_own_argument(saved, values_only):
    assert advice(saved(Net().to(dtype="float16")), Net())[0] == {"cast": True}
    assert advice(saved(Net()), Net(classes=5))[0] == {"exclude": "head"}
    turned = {name: array.T.copy() for name, array in arrays(Net()).items()}
    assert advice(values_only(turned), Net())[0] == {"layout": "torch"}
    assert advice(saved(Net()), Net(), layout="torch")[0] == {"layout": "paddle"}


def test_a_head_for_other_classes_is_excluded_and_resizing_is_the_second_choice(saved):
    def build(words, classes):
        return group(words=nn.Embedding(words, 3), body=blocks(), head=nn.Linear(3, classes))

    module = saved(build(6, 10))
    found, text = advice(module, build(6, 2))
    assert found == {"exclude": "head"}
    assert "only appended, use resize='head'" in text
    found, text = advice(module, build(8, 12))
    assert found == {"resize": "words", "exclude": "head"}
    assert "only appended, use resize=['words', 'head']" in text
    assert advice(saved(nn.Linear(3, 10)), nn.Linear(3, 12))[0] == {"resize": ["weight", "bias"]}


def test_all_of_them_together(values_only):
    source = group(m=group(words=nn.Embedding(5, 3), body=blocks(), fc=nn.Linear(2, 3), aux=nn.Linear(1, 1)))
    module = values_only({name: array.astype("float16") for name, array in arrays(source).items()})
    found, _ = advice(
        module, group(words=nn.Embedding(8, 3), body=blocks(), fc=nn.Linear(3, 2, bias_attr=False))
    )
    assert found == {
        "rename": {"m": ""},
        "layout": "torch",
        "cast": True,
        "resize": "words",
        "exclude": ["m.fc.bias", "m.aux"],
    }


def test_a_name_in_every_block_becomes_one_pattern(saved):
    model = blocks(20)
    for block in model:
        block.fc.lora_A = block.fc.create_parameter([3, 1])
    assert advice(saved(blocks(20)), model)[0] == {"exclude": "*.lora_A"}


def test_a_renamed_dictionary_of_another_size(saved):
    module = saved(group(a=nn.Embedding(5, 3)))
    assert advice(module, group(b=nn.Embedding(7, 3)))[0] == {"rename": {"a": "b"}, "resize": "b"}


def test_a_table_in_every_block_becomes_one_pattern(saved):
    def build(size):
        return nn.LayerList([group(fc=nn.Linear(2, 2), places=nn.Embedding(size, 2)) for _ in range(20)])

    assert advice(saved(build(4)), build(8))[0] == {"resize": "*.places.weight"}


def test_internal_names_are_recognized(values_only):
    module = values_only({param.name: param.numpy() for param in blocks().parameters()})
    assert advice(module, blocks())[0] == {"match": "internal"}


@pytest.mark.parametrize(
    ("source", "target"),
    [
        (lambda: group(conv=nn.Conv2D(1, 2, 3)), lambda: group(fc=nn.Linear(3, 4))),
        (models.resnet18, models.mobilenet_v2),
    ],
)
def test_nothing_is_proposed_for_a_stranger(saved, source, target):
    with pytest.raises(hubdesc.MismatchError) as caught:
        saved(source()).restore(target())
    assert "would fit" not in str(caught.value)


def test_long_lists_are_grouped_by_prefix(saved):
    module = saved(group(old=group(encoder=blocks(50), decoder=blocks(30))))
    with pytest.raises(hubdesc.MismatchError) as caught:
        module.restore(group(new=blocks(40), fc=nn.Linear(1, 1, bias_attr=False)))
    text = str(caught.value)
    assert all(
        part in text for part in ("old.encoder.* (200 names", "new.* (160 names", "\n  fc.weight: missing")
    )
    assert len(text.splitlines()) < 12
    assert len(caught.value.unexpected) == 320


def test_a_restore_that_fills_nothing_shows_both_sides(saved):
    expected = r"(?s)filled nothing.*'backbone.weight'.*model has 'weight'.*rename=\{'backbone': ''\}"
    with pytest.warns(hubdesc.HubDescWarning, match=expected):
        report = saved(group(backbone=nn.Linear(4, 2))).restore(nn.Linear(4, 2), strict=False)
    assert report.loaded == ()


def test_values_that_fit_are_not_excluded_for_their_attributes(saved):
    model = nn.Linear(3, 3, bias_attr=False)
    model.register_buffer("offset", model.weight.detach().clone())
    stored = nn.Linear(3, 3, bias_attr=False)
    stored.offset = stored.create_parameter([3, 3])
    assert advice(saved(stored), model)[0] == {"attributes": False}
