"""The commands that only read: inspect, verify and diff."""

from __future__ import annotations

import dataclasses
import shutil
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import typer

from hubdesc import comparing, verifying
from hubdesc.cli import output
from hubdesc.descriptor.patterns import match_names
from hubdesc.descriptor.specs import TensorSpec
from hubdesc.errors import UnsupportedError, printable
from hubdesc.formats.contents import Contents, ReadOptions
from hubdesc.formats.opening import open_unchecked
from hubdesc.overview import COLUMNS, Outline, Overview, overview_of
from hubdesc.store.files import naming
from hubdesc.store.locations import Place


def inspect(
    path: output.PathArgument,
    select: Annotated[
        list[str] | None, typer.Option(metavar="PATTERN", help="Show only these parameters. Repeatable.")
    ] = None,
    json: output.JsonFlag = False,
    graph: Annotated[
        bool, typer.Option("--graph", help="Show the values at which the graph can be cut.")
    ] = False,
    entry: output.EntryOption = None,
) -> None:
    """Show a module's metadata, signatures, assets and layers."""
    with output.progress_bar():
        contents = open_unchecked(Place.of(path), ReadOptions(key=entry), lazily=True)
    names = match_names(contents.desc.params, select or (), ties=contents.desc.ties)
    with naming(contents.label):
        points = _cut_points(contents) if graph else None
        if json:
            data = _as_data(contents, names, bool(select))
            output.say_json(data if points is None else {**data, "cut_points": points})
        else:
            _show(overview_of(contents, names), points)


def _cut_points(contents: Contents) -> Mapping[str, TensorSpec]:
    from hubdesc.graph.cutting import cut_points
    from hubdesc.graph.reading import read_graph

    graph = contents.graph()
    if graph is None:
        raise UnsupportedError("there is no graph here, only weights")
    return cut_points(read_graph(graph, contents.desc), contents.desc)


def _as_data(contents: Contents, names: list[str], narrowed: bool) -> dict[str, Any]:
    desc, chosen = contents.desc, set(names)
    total = Outline(desc, names).total()

    def shown(table: Mapping[str, Any]) -> dict[str, Any]:
        return {name: v for name, v in table.items() if not narrowed or desc.ties.get(name, name) in chosen}

    return {
        "format": contents.format,
        "digest": contents.digest if contents.has_digests else None,  # another format's needs the weights
        "info": desc.info,
        "extra_info": desc.extra_info,
        "plain_state": desc.plain_state,
        "signatures": desc.signatures,
        "default_signature": desc.default_signature,
        "assets": contents.asset_sizes(),
        "optimizer": desc.optimizer,
        "optimizers": desc.optimizers,
        "state": list(desc.state),
        "base": contents.base and contents.base.digest,
        "has_attributes": desc.has_attributes,
        "layout": desc.layout,
        "size": total.size,
        "trainable_size": total.trainable_size,
        "params": shown(desc.params),
        "variables": shown(desc.variables),
        "ties": shown(desc.ties),
        "internal_names": shown(desc.internal_names),
    }


def _show(overview: Overview, points: Mapping[str, TensorSpec] | None) -> None:
    _show_pairs(overview.facts)
    if points is not None:
        rows = [
            (printable(name), printable(spec.dtype), str(list(spec.shape))) for name, spec in points.items()
        ]
        _show_table(("Cut point", "Dtype", "Shape"), rows)
        return
    if overview.layers:
        _show_table(COLUMNS, [("  " * depth + label, *cells) for depth, (label, *cells) in overview.layers])
    if overview.legend:
        output.say("")
        _show_pairs(overview.legend)


def _show_pairs(pairs: Sequence[tuple[str, str]]) -> None:
    """Lines break between words only, so that a name can be copied whatever the terminal's width."""
    indent = max(len(label) for label, _ in pairs) + 2
    width = max(20, shutil.get_terminal_size().columns - indent)
    for label, text in pairs:
        first, *words = text.split(" ")
        lines = [first]
        for word in words:
            longer = f"{lines[-1]} {word}"
            lines[-1:] = [longer] if _width(longer) <= width else [lines[-1], word]
        for index, line in enumerate(lines):
            output.say((("" if index else label).ljust(indent) + line).rstrip(), bold=indent)


def _show_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(_width, column)) for column in zip(header, *rows, strict=True)]
    output.say("")
    for row in (header, *rows):
        gaps = [" " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)]
        cells = zip(header, row, gaps, strict=True)
        line = "  ".join(gap + cell if title == "Size" else cell + gap for title, cell, gap in cells).rstrip()
        output.say(line, bold=len(line) * (row is header))


def _width(text: str) -> int:
    return len(text) + (0 if text.isascii() else sum(unicodedata.east_asian_width(c) in "WF" for c in text))


def verify(
    path: output.PathArgument,
    allow_type: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A type that your own code registers: no failure. Repeatable."),
    ] = None,
    json: output.JsonFlag = False,
    key: Annotated[
        str | None, typer.Option(metavar="PEM", help="Demand a signature for this public key.")
    ] = None,
    entry: output.EntryOption = None,
    base: output.BaseOption = None,
) -> None:
    """Check every file, and that this installation has the module's types and operators."""
    with output.progress_bar():
        verdict = verifying.verify(path, allow_types=allow_type or (), public_key=key, key=entry, base=base)
    if json:
        output.say_json({"ok": verdict.ok, **dataclasses.asdict(verdict)})
    else:
        for label, lines in (
            ("missing", verdict.missing),
            ("changed", [f"{file}: {reason}" for file, reason in verdict.reasons.items()]),
            ("extra", verdict.extra),
            ("malformed", verdict.malformed),
            ("unknown type", verdict.unknown_types),
            ("unsupported", verdict.unsupported_operators),
            ("digest", [verdict.digest] if verdict.digest else []),
            ("note", verdict.notes),
        ):
            for line in lines:
                output.say(f"{label}: {line}")
        output.say("OK" if verdict.ok else "FAILED")
    raise typer.Exit(0 if verdict.ok else 1)


def diff(
    a: Annotated[str, typer.Argument(metavar="A", show_default=False)],
    b: Annotated[str, typer.Argument(metavar="B", show_default=False)],
    weights: Annotated[
        bool, typer.Option("--weights", help="Read and compare every tensor, whatever the digests say.")
    ] = False,
    json: output.JsonFlag = False,
    entry: Annotated[
        str | None, typer.Option(metavar="KEY", help="The entry of each nested checkpoint.")
    ] = None,
    base: output.BaseOption = None,
) -> None:
    """Show what changed from module A to module B, the tensors' values included."""
    with output.progress_bar():
        changes, tensors, obstacle = comparing.compare(a, b, weights, entry, base)
    identical = not changes and not any(tensors.values())
    if json:
        output.say_json(
            {"same": identical, "changes": changes, **(dict.fromkeys(tensors) if obstacle else tensors)}
        )
    else:
        for change in changes:
            output.say(str(change))
        for section, found in tensors.items():
            for t in found:
                output.say(
                    f"{section} {t.name}: {t.differing:,} of {t.size:,} values differ, "
                    f"by up to {t.max_abs:.3g}, relative {t.relative:.3g}"
                )
        if identical:
            output.say("No differences.")
        if obstacle:
            output.say(f"The weights were not compared: {obstacle}.")
    raise typer.Exit(0 if identical else 1)
