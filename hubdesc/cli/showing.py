"""The commands that only read: inspect, verify and diff."""

from __future__ import annotations

import dataclasses
import shutil
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import typer

from hubdesc import comparing, verifying
from hubdesc.catalog import open_source
from hubdesc.cli import output
from hubdesc.cli.differences import lines_of
from hubdesc.descriptor.patterns import match_names
from hubdesc.descriptor.specs import TensorSpec, stored_tensors
from hubdesc.errors import UnsupportedError, UsageError, printable, warn
from hubdesc.formats.contents import Contents, ReadOptions
from hubdesc.formats.measuring import Statistics, spell_non_finite, statistics_of
from hubdesc.formats.native.adapters import attach_base
from hubdesc.module import cut_points_of
from hubdesc.overview import COLUMNS, FIGURES, Outline, Overview, figures_of, overview_of
from hubdesc.overview.outline import spell_layout
from hubdesc.store.files import naming, write_flushed
from hubdesc.store.locations import Place

_NUMBERS = ("Size", *FIGURES)


def inspect(
    path: output.PathArgument,
    select: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATTERN", help='Show only these parameters, such as "*.bias". It may be repeated.'
        ),
    ] = None,
    stats: Annotated[
        bool, typer.Option("--stats", help="Read each tensor for its range, mean, deviation and zeros.")
    ] = False,
    graph: Annotated[
        bool, typer.Option("--graph", help="Show the values at which the graph can be cut.")
    ] = False,
    html: Annotated[
        str | None, typer.Option(metavar="FILE", help="Write one self-contained page for a reviewer.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a page that is at FILE.")] = False,
    json: output.JsonFlag = False,
    entry: output.EntryOption = None,
    base: output.BaseOption = None,
    store: output.StoreOption = None,
) -> None:
    """Show a module's metadata, entry points, assets and layers.

    It reads the weights only for --stats, and never changes the module.
    """
    page = _page_place(html, overwrite, graph)
    with output.progress_bar():
        options = ReadOptions(key=entry)
        contents = open_source(path, store, options, lazily=not stats, with_base=stats and base is None)
        contents.warn_of_gaps()
        if stats and base is not None:
            attach_base(contents, Place.of(base))
        desc = contents.desc
        names = match_names(desc.params, select or (), ties=desc.ties)
        others = () if select else stored_tensors(desc)
        buffers = [name for name in others if name not in desc.params and name not in desc.ties]
        with naming(contents.label):
            points = cut_points_of(contents) if graph else None
            if graph and points is None:
                hint = "Leave out --graph, or save the model again with input_spec=."
                raise UnsupportedError("there is no graph here, only weights", hint=hint)
            figures = _measured(contents, [*names, *buffers], bool(page)) if stats else None
    if page:
        from hubdesc.overview.page import page_html

        text = page_html(contents, names, buffers, figures)
        page.write_file(lambda file: write_flushed(file, text.encode()), overwrite)
    with naming(contents.label):
        if json:
            asked = {
                key: each for key, each in (("cut_points", points), ("stats", figures)) if each is not None
            }
            output.say_json(_as_data(contents, names, bool(select)) | asked)
        elif page:
            output.say(f"Wrote {page.label}")
        else:
            _show(overview_of(contents, names), points, figures, stored_tensors(desc))


def _page_place(html: str | None, overwrite: bool, graph: bool) -> Place | None:
    if html is None:
        if overwrite:
            raise UsageError("--overwrite has nothing to replace", hint="Give --html FILE too.")
        return None
    if graph:
        raise UsageError("the page does not show cut points", hint="Give either --graph or --html.")
    place = Place.of(html)
    # This also keeps a slip from replacing a model's file, or from naming the page after the next option.
    if not place.name().lower().endswith((".html", ".htm")):
        raise UsageError(
            f"a page's name ends in .html, and {place.label!r} does not", hint="Try --html page.html."
        )
    return place


def _measured(contents: Contents, names: list[str], with_histograms: bool) -> dict[str, Statistics]:
    lacks_base = contents.base and contents.base.names and not contents.base_contents
    if lacks_base:
        warn("this is an adapter, so only its own tensors were measured. For the others, give --base.")
    weights = contents.own_weights if lacks_base else contents.weights
    return statistics_of(weights, [name for name in names if name in weights], with_histograms)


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


def _show(
    overview: Overview,
    points: Mapping[str, TensorSpec] | None,
    figures: Mapping[str, Statistics] | None,
    layouts: Mapping[str, tuple[tuple[int, ...], str]],
) -> None:
    _show_pairs(overview.facts)
    if points is not None:
        rows = [(name, spec.dtype, str(list(spec.shape))) for name, spec in points.items()]
        _show_table(("Cut point", "Dtype", "Shape"), rows)
    if figures is not None:
        lines = [
            (name, spell_layout(*layouts[name]), *figures_of(found), spell_non_finite(found.nan, found.inf))
            for name, found in figures.items()
        ]
        _show_table(("Tensor", "Shape", *FIGURES, ""), lines)
    if points is not None or figures is not None:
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
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(_width, column)) for column in zip(header, *rows, strict=True)]
    output.say("")
    for row in (header, *rows):
        gaps = [" " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)]
        cells = zip(header, row, gaps, strict=True)
        line = "  ".join(
            gap + cell if title in _NUMBERS else cell + gap for title, cell, gap in cells
        ).rstrip()
        output.say(line, bold=len(line) * (row is header))


def _width(text: str) -> int:
    return len(text) + (0 if text.isascii() else sum(unicodedata.east_asian_width(c) in "WF" for c in text))


def verify(
    path: output.PathArgument,
    finite: Annotated[
        bool, typer.Option("--finite", help="Read every tensor, and fail on NaN or infinity.")
    ] = False,
    digest: output.DigestOption = None,
    key: output.PublicKeyOption = None,
    allow_type: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Accept a type that your own code registers. It may be repeated."),
    ] = None,
    json: output.JsonFlag = False,
    entry: output.EntryOption = None,
    base: output.BaseOption = None,
    store: output.StoreOption = None,
) -> None:
    """Check that a module is whole, and print its digest.

    It checks every file, and that this installation has the module's types and operators. The exit
    status is 1 if it finds a fault.
    """
    with output.progress_bar():
        verdict = verifying.verify(
            path,
            allow_types=allow_type or (),
            finite=finite,
            digest=digest,
            public_key=key,
            key=entry,
            base=base,
            store=store,
        )
    non_finite = [
        f"{name}: {spell_non_finite(found['nan'], found['inf'])} of {found['size']:,} values"
        for name, found in verdict.non_finite.items()
    ]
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
            ("not finite", non_finite),
            ("digest", [verdict.digest] if verdict.digest else []),
            ("note", verdict.notes),
        ):
            for line in lines:
                output.say(f"{label}: {line}")
        output.say("OK" if verdict.ok else "FAILED")
    raise typer.Exit(0 if verdict.ok else 1)


def diff(
    a: Annotated[str, typer.Argument(metavar="A", help="The model before.")],
    b: Annotated[str, typer.Argument(metavar="B", help="The model after, in any format.")],
    weights: Annotated[
        bool, typer.Option("--weights", help="Read and compare every tensor, whatever the digests say.")
    ] = False,
    json: output.JsonFlag = False,
    entry: Annotated[
        str | None, typer.Option(metavar="KEY", help="Choose this entry of each nested checkpoint.")
    ] = None,
    base: output.BaseOption = None,
    store: output.StoreOption = None,
) -> None:
    """Show what changed from A to B, values included.

    The lines go layer by layer. A change that many tensors share takes one line, and --json lists it for
    each of them. The exit status is 1 if anything differs.
    """
    with output.progress_bar():
        changes, tensors, names, obstacle = comparing.compare(a, b, weights, entry, base, store)
    identical = not changes and not any(tensors.values())
    if json:
        output.say_json(
            {"same": identical, "changes": changes, **(dict.fromkeys(tensors) if obstacle else tensors)}
        )
    else:
        for line in lines_of(changes, tensors, names):
            output.say(line)
        if identical:
            output.say("No differences.")
        if obstacle:
            output.say(f"The weights were not compared: {obstacle}.")
    raise typer.Exit(0 if identical else 1)
