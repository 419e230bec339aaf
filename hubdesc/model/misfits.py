"""What the tensors that do not fit look like: a new head, a grown table, or another network."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Collection

from paddle import nn

from hubdesc.descriptor.dtypes import Shape, is_floating
from hubdesc.descriptor.patterns import layer_of, owners
from hubdesc.descriptor.specs import stored_tensors
from hubdesc.model.fitting import Fit

LONGEST_PREFIX = 200
_INDEX = re.compile(r"(?<![^.])\d{1,9}(?![^.])")
_HEAD = re.compile(r"(?<!multi)(?<!multi_)head(?!_?att)|classif|cls(?!_token)|logit|score|predict", re.I)
_LAST_LAYER = re.compile(r"(^|\.)(fc|out|output)$")
_MOST_HEAD_LAYERS = 2
_WEIGHTS = ("weight", "weight_v", "weight_orig")
_STARTS_NEUTRAL = re.compile("lora", re.I)
_NOT_LEARNED = re.compile("inv_freq|quant|observer|(?<!weight_)mask(ed_bias)?$", re.I)
_LEARNED_BUFFER = re.compile(r"(^|\.)(weight|_mean|_variance|running_mean|running_var)$")  # a frozen norm's
_BESIDE_THE_BODY = re.compile("aux|pooler|mask|loss|criterion|teacher|discrim", re.I)
_CENTRED = re.compile("(?<![a-z])rel(ative|_)", re.I)  # a table of distances grows at both ends
_TRANSPOSED_CONVS = (nn.Conv1DTranspose, nn.Conv2DTranspose, nn.Conv3DTranspose)


def other_shapes(fit: Fit) -> dict[str, tuple[Shape, Shape]]:
    """The model's shape and the stored one, where they differ and are not to be resized."""
    shapes = {name: (fit.view.layout(name)[0], s) for name, (s, _) in fit.other_layouts.items()}
    return {n: pair for n, pair in shapes.items() if pair[0] != pair[1] and n not in fit.naming.resizable}


def indexes(name: str) -> tuple[str, ...]:
    """The numbers of the blocks that a name lies in."""
    return tuple(_INDEX.findall(name))


def _unnumbered(name: str) -> str:
    return _INDEX.sub("#", name)


class Misfits:
    """Judged from names, shapes and the model's order. What is not plainly harmless counts as harmful."""

    def __init__(self, fit: Fit) -> None:
        self._fit, self._report, view = fit, fit.report(), fit.view
        self._own = {name: view.layout(name)[0] for name in view.names_with_values()}
        self._stored = stored_tensors(fit.desc)
        self._layers = {prefix[:-1]: layer for prefix, layer in view.named_layers()}
        self._shapes = other_shapes(fit)
        self._transposed = [name for name, (own, stored) in self._shapes.items() if own == stored[::-1]]
        self._missing = [n for n in self._report.missing if n in view.parameters or _LEARNED_BUFFER.search(n)]
        targets = {stored: name for name, stored in fit.naming.sources.items()}
        self._surplus = {  # each with the name that it would have in the model
            name: targets.get(name, name) for name in self._report.unexpected if self._is_learned(name)
        }
        self._filled = {owner for name in fit.values for owner in owners(name, LONGEST_PREFIX)}
        self._blocks = {(_unnumbered(n), self._own[n]) for n in fit.values if len(self._own[n]) > 1}
        self._repeats = Counter(map(_unnumbered, {layer_of(name) for name in self._own}))
        self._last_index: dict[str, int] = {}  # of each list of blocks, the last that is filled
        for owner in self._filled:
            parent, _, key = owner.rpartition(".")
            if _INDEX.fullmatch(key):
                self._last_index[parent] = max(int(key), self._last_index.get(parent, 0))
        self._tail = self._find_tail()
        self._tables = {n for n in self._shapes if self._changed_axes(n) == [0] and self._is_table(n)}
        self._narrowed = self._find_narrowed()

    def resizable(self) -> list[str]:
        """Tables with other rows, and heads with other outputs."""
        if self._narrowed:
            return []
        heads = {name for name in self._shapes if self._has_other_outputs(name) and self._is_head(name)}
        others = set(map(layer_of, self._shapes.keys() - self._tables - heads))
        return [name for name in self._shapes if layer_of(name) not in others]

    def new_heads(self) -> list[str]:
        """Those of `resizable` that are no table, and have no output for each row of one."""
        rows = self._table_rows()
        names = [name for name in self.resizable() if name not in self._tables]
        follow = {layer_of(name) for name in names if rows & {*zip(*self._shapes[name], strict=False)}}
        return [name for name in names if layer_of(name) not in follow]

    def renamed_blocks(self) -> tuple[str, str] | None:
        """A stored matrix and one of the model's, which have the same sizes and no partner."""
        stored = {tuple(sorted(self._stored[name][0])): name for name in reversed(self._surplus)}
        for name in self._missing:
            sizes = tuple(sorted(self._own[name]))
            if len(sizes) > 1 and sizes in stored and not self._is_named_head(name):
                return stored[sizes], name
        return None

    def looks(self) -> list[str]:
        """A sentence for each difference that the model's function would not survive leaving out."""
        lines = []
        if names := self._transposed:
            lines.append(
                f"{_some(names)} transposed. The torch layout turns the weight of every Linear and nothing "
                "else; pass convert a function that transposes any other matrix."
            )
            if squares := self._squares_like(names):
                lines.append(f"{_some(squares)} alike but square, which fits either way: check those too.")
        if names := self._narrowed:
            lines.append(
                f"{_some(names)} pruned, or from a model of another width. Build the model with the stored "
                "sizes, since a part of a layer computes something else."
            )
        if pair := self.renamed_blocks():
            lines.append(
                f"{pair[0]!r} and the model's {pair[1]!r} look like other names for the same blocks. Pass "
                "rename a function that gives the model's name for each stored one."
            )
        elif names := self._further_blocks():
            lines.append(f"{_some(names)} like further blocks. Build the model with the stored depth.")
        if not lines and (names := self._in_the_body()):
            lines.append(
                f"{_some(names)} like part of the network's body, and not of a head. Build the model as the "
                "stored one was built, since it would otherwise compute something else."
            )
        return lines

    def _squares_like(self, names: Collection[str]) -> list[str]:
        """The square matrices that are filled, and not by `convert`, in layers of the same classes."""
        classes = {type(self._layers.get(layer_of(name))) for name in names}
        return [
            name
            for name in self._fit.values
            if len(self._own[name]) == 2 and len(set(self._own[name])) == 1
            if name not in self._fit.converted.results and type(self._layers.get(layer_of(name))) in classes
        ]

    def _is_learned(self, stored: str) -> bool:
        desc = self._fit.desc
        if stored in self._fit.naming.derived:
            return False
        spec = desc.params.get(desc.ties.get(stored, stored))
        if spec is None:
            return stored in self._stored and bool(_LEARNED_BUFFER.search(stored))
        return is_floating(spec.dtype) and not _NOT_LEARNED.search(stored)

    def _find_tail(self) -> set[str]:
        """The layers after the last one that fits, unless they are most of the network."""
        fit, tail = self._fit, set[str]()
        broken = set(map(layer_of, (*self._missing, *self._report.mismatched)))
        for name in reversed(fit.view.parameters):
            if name in fit.values and layer_of(name) not in broken:
                break
            tail.add(layer_of(name))
        sizes = {n: math.prod(self._own[n]) for n in fit.view.parameters if layer_of(n) in tail}
        filled = sum(math.prod(self._own[name]) for name in fit.values)
        is_short = sum(len(self._own[name]) > 1 for name in sizes) <= _MOST_HEAD_LAYERS
        return tail if is_short or sum(sizes.values()) < filled else set()

    def _is_named_head(self, name: str) -> bool:
        layer = layer_of(name)
        return bool(
            _HEAD.search(name) or (_LAST_LAYER.search(layer) and self._repeats[_unnumbered(layer)] < 2)
        )

    def _is_head(self, name: str) -> bool:
        layer = layer_of(name)
        is_in_a_block = _INDEX.search(layer_of(layer)) and self._repeats[_unnumbered(layer)] > 1
        return self._is_named_head(name) or (layer in self._tail and not is_in_a_block)

    def _is_table(self, name: str) -> bool:
        layer = self._layers.get(layer_of(name))
        if len(self._own[name]) != 2 or isinstance(layer, nn.Linear) or _CENTRED.search(name):
            return False
        return isinstance(layer, nn.Embedding) or "emb" in f"{type(layer).__name__} {name}".lower()

    def _changed_axes(self, name: str) -> list[int]:
        own, stored = self._shapes[name]
        return [i for i, size in enumerate(own) if size != stored[i]] if len(own) == len(stored) else []

    def _has_other_outputs(self, name: str) -> bool:
        (own, stored), layer = self._shapes[name], self._layers.get(layer_of(name))
        axes = self._changed_axes(name)
        if axes == [0] and (own[0], stored[0]) in self._table_rows():  # a row for each word
            return not isinstance(layer, nn.Linear) or len(own) == 1
        return axes == [1 if len(own) == 2 or (len(own) > 2 and isinstance(layer, _TRANSPOSED_CONVS)) else 0]

    def _table_rows(self) -> set[tuple[int, int]]:
        return {(self._shapes[name][0][0], self._shapes[name][1][0]) for name in self._tables}

    def _find_narrowed(self) -> list[str]:
        """A width that differs between two layers shows in both."""
        skipped = {*self._tables, *self._transposed}
        names = [
            name for name in self._shapes if name not in skipped and {0, 1} & {*self._changed_axes(name)}
        ]
        if len(set(map(layer_of, names))) < 2 or all(map(self._has_other_outputs, names)):
            return []
        return [] if all(_HEAD.search(name) for name in names) else names

    def _further_blocks(self) -> list[str]:
        strays = [(name, name, self._own[name]) for name in self._missing]
        strays += [(name, target, self._stored[name][0]) for name, target in self._surplus.items()]
        return [name for name, target, shape in strays if (_unnumbered(target), shape) in self._blocks]

    def _in_the_body(self) -> list[str]:
        parameters = self._fit.view.parameters
        new = [name for name in self._missing if not _STARTS_NEUTRAL.search(name)]
        new += [name for name in self._report.mismatched if name in parameters]
        dropped = [name for name, target in self._surplus.items() if self._is_among_filled(target)]
        dropped = dropped or self._before_the_last_filled()
        return [name for name in new if not self._is_head(name) or self._completes_a_weight(name)] + dropped

    def _completes_a_weight(self, name: str) -> bool:
        """As a norm's statistics do. Such a layer is no new head, wherever it lies."""
        prefix = name.removesuffix(key := name.rpartition(".")[2])
        return "bias" not in key and any(prefix + weight in self._fit.values for weight in _WEIGHTS)

    def _before_the_last_filled(self) -> list[str]:
        """Stored layers that fed those which fit, such as a final norm, unless they are a further network."""
        fit, order = self._fit, list(self._fit.desc.params)
        filled = {fit.naming.sources[name] for name in fit.values}
        last = max((at for at, name in enumerate(order) if name in filled), default=0)
        others = {n for n in self._surplus if not (self._is_named_head(n) or _BESIDE_THE_BODY.search(n))}
        size, filled_size = (sum(math.prod(self._stored[n][0]) for n in each) for each in (others, filled))
        is_telling = order != sorted(order) and 2 * size < filled_size  # safetensors sorts the names
        return [name for name in order[:last] if name in others] if is_telling else []

    def _is_among_filled(self, name: str) -> bool:
        """In a layer or a block that is filled, or before such a block."""
        if self._is_named_head(name) and not _STARTS_NEUTRAL.search(name):
            return False
        for owner in owners(name, LONGEST_PREFIX):
            parent, _, key = owner.rpartition(".")
            if _INDEX.fullmatch(key) and int(key) <= self._last_index.get(parent, -1):
                return True
            if f"{owner}.weight" in self._fit.values:
                return True
        return False


def _some(names: Collection[str]) -> str:
    first, *others = names
    return f"{first!r} and {len(others):,} more look" if others else f"{first!r} looks"
