"""`diff` and `edit` say once what many tensors share, and hide nothing."""

import fnmatch
import itertools
import random
import re

import numpy as np

from hubdesc.descriptor.folding import NameFolder
from tests.building import write

NAMES = [
    f"blocks.{n}.{part}.{kind}" for n in range(30) for part in ("fc", "norm") for kind in ("weight", "bias")
]
ARRAYS = {name: np.ones(2, "float32") for name in ["embed.weight", *NAMES, "head.weight", "head.bias"]}


def test_shared_changes_take_a_line_and_the_odd_one_shows(run, tmp_path):
    old, new = write(tmp_path / "a", ARRAYS), write(tmp_path / "b", ARRAYS)
    assert run("edit", new, "--set", "learning_rate=0.1").lines == [
        "params * (123 tensors): learning_rate 1.0 -> 0.1",
        "123 changes written.",
    ]
    run("edit", new, "--select", "blocks.7.fc.bias", "--set", "learning_rate=2")
    run("edit", new, "--select", "*.bias", "--set", "regularizer=L2Decay(0.5)", "--info", "version=2")
    run("edit", new, "--select", "embed", "--select", "blocks.?", "--exclude", "blocks.4", "--freeze")
    assert run("diff", old, new, status=1).lines == [
        "params embed.weight, blocks.{0-3,5-9}.* (37 tensors): trainable True -> False",
        "params * except blocks.7.fc.bias (122 tensors): learning_rate 1.0 -> 0.1",
        "params *.bias (61 tensors): regularizer None -> L2Decay(0.5)",
        "params blocks.7.fc.bias: learning_rate 1.0 -> 2.0",
        "info version: added '2'",
    ]
    assert len(run("diff", old, new, "--json", status=1).json["changes"]) == 37 + 123 + 61 + 1


def test_values_go_by_layer_with_the_worst_tensor_named(run, tmp_path):
    changed = {name: np.float32([1, 1.5]) for name in ARRAYS if "fc" in name or "head" in name}
    changed |= {"blocks.3.fc.bias": np.float32([1, 9]), "embed.weight": np.float32([np.nan, 1])}
    old, new = write(tmp_path / "a", ARRAYS), write(tmp_path / "b", ARRAYS | changed)
    run("edit", new, "--select", "head.bias", "--freeze")
    assert run("diff", old, new, status=1).lines == [
        "weights embed.weight: 1 of 2 values differ, by up to nan, relative nan",
        "weights blocks.{0-29}.fc.* (60 tensors): 60 of 120 values differ, by up to 8 in blocks.3.fc.bias, "
        "relative up to 5.66",
        "params head.bias: trainable True -> False",
        "weights head.* (2 tensors): 2 of 4 values differ, by up to 0.5 in head.weight, relative up to 0.354",
    ]


def test_a_layer_that_was_removed(run, tmp_path):
    fewer = {name: array for name, array in ARRAYS.items() if not name.startswith("blocks.29")}
    assert run("diff", write(tmp_path / "a", ARRAYS), write(tmp_path / "b", fewer), status=1).lines == [
        "params blocks.29.* (4 tensors): removed float32 [2]"
    ]


def meant_by(text, names):
    if text.startswith("* except "):
        return set(names) - meant_by(text.removeprefix("* except "), names)
    found = set()
    for pattern in text.split(", "):
        choices = [
            [
                str(n)
                for run in part.split(",")
                for n in range(int(run.split("-")[0]), int(run.split("-")[-1]) + 1)
            ]
            if index % 2
            else [part]
            for index, part in enumerate(re.split("[{}]", pattern))
        ]
        for parts in itertools.product(*choices):
            matches = fnmatch.filter(names, "".join(parts))
            assert matches, pattern
            found.update(matches)
    return found


def test_a_spelling_stands_for_exactly_its_names():
    layers = [f"l{a}.e{b}" for a in ("0", "1", "2", "01", "10") for b in range(3)] + [
        "l1",
        "res2a_1",
        "res2a_2",
    ]
    names = [f"{layer}.{kind}" for layer in layers for kind in ("w", "w_0", "w_1")] + ["w", "l1"]
    folder, chance = NameFolder(names), random.Random(0)
    for _ in range(500):
        some = chance.sample(names, chance.randint(1, len(names)))
        assert meant_by(folder.spell(some), names) == set(some)
        assert all(meant_by(pattern, names) == set(each) for pattern, each in folder.by_layer(some).items())
