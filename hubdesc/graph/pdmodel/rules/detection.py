"""Boxes, and the LoD that holds the lengths of a batch of sequences."""

from __future__ import annotations

from typing import Any

from hubdesc.graph.building import Value
from hubdesc.graph.pdmodel.rules.plain import plain
from hubdesc.graph.pdmodel.writer import CODES, Rule, Writer
from hubdesc.graph.program import Type


def _counts(g: Writer, boxes: Value, counts: Value | None) -> Any:
    """Without them the boxes are of one image."""
    return counts.astype("int32") if counts else g.slice(g.shape(boxes), [0], [0], [1], [1], [])


def _pool_regions(g: Writer, s: Any) -> Any:
    s.boxes_num = _counts(g, s.boxes, s.boxes_num)
    return plain(s.operator)(g, s)


def _distribute(g: Writer, s: Any) -> Any:
    names = "min_level", "max_level", "refer_level", "refer_scale", "pixel_offset"
    inputs, count = (s.fpn_rois, _counts(g, s.fpn_rois, s.rois_num)), s.max_level - s.min_level + 1
    parts, order, sizes = g.old(
        s.operator, *inputs, count=count, **{name: getattr(s, name) for name in names}
    )
    return parts, sizes, order


def _box_coder(g: Writer, s: Any) -> Any:
    settings = {name: getattr(s, name) for name in ("code_type", "box_normalized", "axis", "variance")}
    return g.old("box_coder", s.target_box, s.prior_box, s.prior_box_var, **settings)


def _detections(g: Writer, s: Any) -> Any:
    """The first `multiclass_nms`, which gives a single -1 where it finds nothing."""
    op = g.made_by.get(s.x.slot)
    if not op or op.type != "multiclass_nms3":
        raise ValueError("without its non-maximum suppression")
    (boxes,), (scores,) = op.inputs["BBoxes"], op.inputs["Scores"]
    boxes = g.with_lengths(boxes, *op.inputs["RoisNum"]) if "RoisNum" in op.inputs else boxes
    return g.old("multiclass_nms", boxes, scores, **op.attrs)


def _with_lengths(g: Writer, s: Any) -> Any:
    ends = g.cumsum(g.flatten(s.lengths, 0, -1).astype("int32"), 0, False, False, False)
    return g.old("lod_reset", s.x, g.concat([g.full([1], 0, "int32"), ends], 0), target_lod=(), append=False)


def _with_lengths_of(g: Writer, s: Any) -> Any:
    """The copy that has the LoD is kept only if an operator needs that."""
    sources = [g.with_lod.get(like.slot, (like, like))[1] for like in s.like]
    if len(sources) > 1:  # the parts of a concatenation, which joins their LoD too
        if not all(source.slot in g.ragged for source in sources):
            return s.x
        sources = [g.old("concat", s.like, axis=0)]
        g.types[sources[0].slot] = s.x.type
        g.ragged.add(sources[0].slot)
    result = g.old("lod_reset", s.x, sources[0], target_lod=(), append=False)
    g.with_lod[result.slot] = s.x, sources[0]
    return result


def _lengths_of(g: Writer, s: Any) -> Any:
    ones = g.with_lengths_of(g.full([g.size(g.rows(s.x), 0), 1], 1, "float64"), [s.x])
    return g.reshape(g.sequence_pool(ones, "SUM", 0.0), [-1]).astype("int32")


def _batch_size(g: Writer, s: Any) -> Any:
    settings = {
        "shape": [-1],
        "input_dim_idx": 0,
        "output_dim_idx": 0,
        "value": 0.0,
        "dtype": CODES["float32"],
    }
    row = g.old("fill_constant_batch_size_like", s.x, **settings)
    g.types[row.slot] = Type((-1,), "float32")
    return g.size(row, 0)


def _ragged(rule: Rule) -> Rule:
    def write(g: Writer, s: Any) -> Any:
        results = rule(g, s)
        g.ragged.update(value.slot for value in (results if isinstance(results, tuple) else [results]))
        return results

    return write


RULES: dict[str, Rule] = {
    **dict.fromkeys(("roi_align", "roi_pool"), _pool_regions),
    **{name: _ragged(plain(name)) for name in ("collect_fpn_proposals", "sequence_expand", "sequence_unpad")},
    "batch_size": _batch_size,
    "box_coder": _box_coder,
    "detections_v1": _ragged(_detections),
    "distribute_fpn_proposals": _distribute,
    "lengths_of": _lengths_of,
    "lod_reset": _ragged(plain("lod_reset", append=False)),
    "rows": lambda g, s: g.without_lod(s.x),
    "with_lengths": _ragged(_with_lengths),
    "with_lengths_of": _with_lengths_of,
}
