import fnmatch
import re
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hubdesc.descriptor.patterns import match_names, statistics
from hubdesc.errors import MissingKeyError, UsageError

NAMES = [
    "embed.weight",
    "layers.1.weight",
    "layers.1.bias",
    "layers.10.bias",
    "heads.en.weight",
    "all",
    "odd[0]",
]
TIES = {"heads.en.weight": "embed.weight"}


@pytest.mark.parametrize(
    ("patterns", "exclude", "expected"),
    [
        ([], None, [name for name in NAMES if name not in TIES]),
        (["all"], None, ["all"]),
        (["layers.1"], None, ["layers.1.weight", "layers.1.bias"]),
        (["layers[1]"], None, ["layers.1.weight", "layers.1.bias"]),
        (["layers.?"], None, ["layers.1.weight", "layers.1.bias"]),
        (["layers[*].bias"], None, ["layers.1.bias", "layers.10.bias"]),
        (["*.bias", "layers.1.bias"], None, ["layers.1.bias", "layers.10.bias"]),
        ([re.compile(r"\d\d")], None, ["layers.10.bias"]),
        ([["all", ("embed",)]], None, ["embed.weight", "all"]),
        (['heads["en"]'], None, ["embed.weight"]),
        (["odd[0]"], None, ["odd[0]"]),
        (["*.weight"], "heads", ["layers.1.weight"]),
        (["layers"], ["*.weight", re.compile("10")], ["layers.1.bias"]),
        (["all"], [], ["all"]),
    ],
)
def test_matching(patterns, exclude, expected):
    assert match_names(NAMES, patterns, exclude=exclude, ties=TIES) == expected


@pytest.mark.parametrize(
    ("patterns", "exclude", "message"),
    [
        (["layer"], None, "Did you mean 'layers'"),
        (["bias"], None, r"Did you mean '\*\.bias'"),
        (["all"], "embedd", "Did you mean 'embed'"),
        (["all", "emb", re.compile("zzz")], None, "(?s)'emb'.*zzz"),
        (["layers[-1]"], None, "count from its start"),
        ([""], None, "Names start with"),
    ],
)
def test_a_pattern_that_matches_nothing(patterns, exclude, message):
    with pytest.raises(MissingKeyError, match=message):
        match_names(NAMES, patterns, exclude=exclude)


@pytest.mark.parametrize("pattern", [[], None, 3, b"all", re.compile(b"all")])
def test_what_is_no_pattern(pattern):
    with pytest.raises(UsageError):
        match_names(NAMES, [pattern])


@settings(max_examples=300, deadline=None)
@given(st.text("ab.", min_size=1, max_size=7), st.text("ab.*?", min_size=1, max_size=6))
def test_globs_agree_with_fnmatch(name, glob):
    expected = fnmatch.fnmatchcase(name, glob) or fnmatch.fnmatchcase(name, glob + ".*")
    try:
        found = match_names([name], [glob])
    except MissingKeyError:
        found = []
    assert bool(found) == expected


def test_a_glob_with_many_stars_ends():
    with pytest.raises(MissingKeyError):
        match_names(["a" * 150], ["*a" * 40 + "b"])


def test_statistics_by_name():
    expected = {
        *("bn._mean", "bn._variance", "_mean", "_variance", "res_bn_mean", "res_bn_variance"),
        *("yolo.bn.mean", "yolo.bn.var", "batch_norm2d_0.w_1", "batch_norm2d_0.w_2"),
        *("batch_norm_1.w_0", "batch_norm_1.w_1"),
    }
    others = {"bn.weight", "z_mean", "batch_norm2d_0.w_0", "batch_norm_2.w_0", "fc_0.w_1", "fc_0.w_2"}
    params = {name: SimpleNamespace(shape=(4,)) for name in expected | others}
    params |= {name: SimpleNamespace(shape=(4, 4)) for name in ("to_mean", "to_variance")}
    assert statistics(params) == expected
