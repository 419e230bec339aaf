"""A module as HTML: a page for a reviewer, and its short form for a notebook. Neither has a script."""

from __future__ import annotations

import base64
import hashlib
import html
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from hubdesc.descriptor.editing import is_frozen
from hubdesc.descriptor.folding import NameFolder
from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.descriptor.specs import ATTRIBUTES, ParamSpec, stored_tensors
from hubdesc.errors import printable
from hubdesc.formats.contents import Contents
from hubdesc.formats.measuring import BINS, Statistics, spell_non_finite
from hubdesc.overview import COLUMNS, FIGURES, Facts, cells_of, facts_of, figures_of, shortened
from hubdesc.overview.outline import Outline, Row, spell_attributes

_MOST_OPEN_ROWS = 80
_MOST_OPEN_LINES = 8
_BAR_HEIGHT = 20

_Measured = Mapping[str, Statistics]

# Colours are mixed from the text's own, so they suit a notebook's theme as well as the page's.
_STYLE = """
.hubdesc { container-type: inline-size; font: 14px/1.45 system-ui, sans-serif; overflow-wrap: anywhere;
  --faint: color-mix(in srgb, currentColor 14%, transparent);
  --muted: color-mix(in srgb, currentColor 70%, transparent);
  --blue: color-mix(in srgb, currentColor 25%, #2f81f7); --red: color-mix(in srgb, currentColor 25%, #f33) }
.hubdesc h1 { font-size: 1.7em; margin: .5em 0 }
.hubdesc h2 { font-size: 1.2em; margin: 1.6em 0 .5em }
.hubdesc dl { display: grid; grid-template-columns: 8em minmax(0, 1fr); gap: .3em 1em; margin: 0 }
.hubdesc dt { color: var(--muted); float: none; width: auto }
.hubdesc dd { margin: 0; float: none; width: auto }
.hubdesc summary { cursor: pointer }
.hubdesc .tree details > div { margin-left: .35em; padding-left: .65em; border-left: 1px solid var(--faint) }
.hubdesc .row { display: flex; flex-wrap: wrap; gap: 0 .8em; padding: .2em 0;
  border-bottom: 1px solid var(--faint); font-variant-numeric: tabular-nums }
.hubdesc .row:hover { background: var(--faint) }
.hubdesc .row > * { flex: none }
.hubdesc .name { flex: 1 1 10em; padding-left: 1.1em }
.hubdesc summary .name::before { content: "▸"; display: inline-block; width: 1.1em; margin-left: -1.1em }
.hubdesc [open] > summary .name::before { content: "▾" }
.hubdesc summary .name, .hubdesc .head { font-weight: 600 }
.hubdesc small { display: block; color: var(--muted); font-size: .9em }
.hubdesc strong { color: var(--red) }
.hubdesc .shape { width: 8.5em }
.hubdesc .size { width: 3.8em; text-align: right }
.hubdesc .trainable { width: 9.5em; white-space: nowrap; color: var(--muted) }
.hubdesc .learns, .hubdesc svg { color: var(--blue); fill: currentColor }
.hubdesc .figures { display: flex; gap: 0 .6em; width: 42em }
.hubdesc .figures > * { width: 6.5em; text-align: right }
.hubdesc svg { height: 1.4em; border-bottom: 1px solid var(--faint) }
@container (width < 84em) {
  .hubdesc .figures { width: 100%; flex-wrap: wrap; padding-left: 1.1em; box-sizing: border-box }
  .hubdesc .figures > span { width: auto }
  .hubdesc .figures > span::before { content: attr(title) " "; color: var(--muted) }
  .hubdesc .figures:empty, .hubdesc .head .figures { display: none } }
@container (width < 40em) {
  .hubdesc dl { display: block }
  .hubdesc dd { margin: 0 0 .4em }
  .hubdesc .name { flex-basis: 100% }
  .hubdesc .row > * { width: auto; max-width: 100% }
  .hubdesc .shape { padding-left: 1.1em }
  .hubdesc .size::after { content: " values"; color: var(--muted) }
  .hubdesc .head { display: none } }
"""
_PAGE_STYLE = f"""{_STYLE}
:root {{ color-scheme: light dark }}
body {{ max-width: 90rem; margin: auto; padding: 1rem }}
.hubdesc .row.head {{ position: sticky; top: 0; background: Canvas }}
"""


def notebook_html(contents: Contents) -> str:
    outline = Outline(contents.desc)
    facts = [(label, shortened(lines)) for label, lines in facts_of(contents, outline, is_whole=False)]
    body = _facts(facts) + _tree("Parameters", outline.rows(), None)
    # The other classes keep a notebook from typesetting text between dollar signs.
    return f'<div class="hubdesc tex2jax_ignore mathjax_ignore"><style>{_STYLE}</style>{body}</div>'


def page_html(
    contents: Contents, names: Sequence[str], buffers: Sequence[str], stats: _Measured | None
) -> str:
    """Of these parameters and buffers, each of which has a row."""
    desc, outline = contents.desc, Outline(contents.desc, names)
    info = desc.info
    title = _text(f"{info['name']} {info.get('version', '')}" if info.get("name") else "Unnamed module")
    layouts = stored_tensors(desc)
    specs = {n: ParamSpec(shape=layouts[n][0], dtype=layouts[n][1], unrecorded=ATTRIBUTES) for n in buffers}
    body = [
        f"<h1>{title}</h1>",
        _facts(_faults(stats or {}), "strong"),
        _facts([*facts_of(contents, outline, is_whole=True), *_origin(contents)]),
        f"<h2>Training</h2>{_facts(_training(desc, names))}" if names and desc.has_attributes else "",
        _tree("Parameters", outline.every_row(), stats),
        _tree("Buffers", Outline(ModuleDesc(params=specs)).every_row(), stats, columns=3),
    ]
    style_digest = base64.b64encode(hashlib.sha256(_PAGE_STYLE.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'sha256-{style_digest}'; base-uri 'none'; form-action 'none'"
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{title}</title><style>{_PAGE_STYLE}</style></head>\n"
        f'<body><main class="hubdesc">{"".join(body)}</main></body></html>\n'
    )


def _origin(contents: Contents) -> Facts:
    if not contents.has_digests:
        return [("signature", ["None. Only a module in hubdesc's format can be signed."])]
    signed = "The module has a signature, which was not checked. `hubdesc verify --key PEM` checks it."
    signature = signed if contents.signature() else "None. The module is not signed."
    return [("digest", [contents.digest]), ("signature", [signature])]


def _faults(stats: _Measured) -> Facts:
    lines = [f"{name}: {text}" for name, s in stats.items() if (text := spell_non_finite(s.nan, s.inf))]
    return [("not finite", lines)]


def _training(desc: ModuleDesc, names: Sequence[str]) -> Facts:
    folder = NameFolder(name for name in desc.params if name not in desc.ties)
    by_setting: dict[str, list[str]] = {}
    for name in names:
        by_setting.setdefault(spell_attributes(desc.params[name]), []).append(name)
    frozen = [name for name in names if is_frozen(desc, name)]
    stopped = [n for n, spec in desc.variables.items() if spec.stop_gradient and spec.shape is None]
    return [
        (
            "frozen",
            [f"{folder.spell(frozen)} ({len(frozen):,} of {len(names):,} tensors)" if frozen else "nothing"],
        ),
        ("attributes", [f"{text} on {folder.spell(some)}" for text, some in by_setting.items() if text]),
        ("stop_gradient", stopped),
    ]


def _text(text: str) -> str:
    """All of a module's text enters the HTML here, and never inside a tag."""
    return html.escape(printable(text))


def _facts(facts: Facts, tag: str = "span") -> str:
    def entry(label: str, lines: list[str]) -> str:
        items = [f"<div><{tag}>{_text(line)}</{tag}></div>\n" for line in lines]
        if rest := items[_MOST_OPEN_LINES:]:
            items[_MOST_OPEN_LINES:] = [
                f"<details><summary>{len(rest):,} more</summary>",
                *rest,
                "</details>",
            ]
        return f"<dt>{_text(label)}</dt><dd>{''.join(items)}</dd>"

    return f"<dl>{''.join(entry(label, lines) for label, lines in facts if lines)}</dl>"


def _tree(title: str, rows: Sequence[Row], stats: _Measured | None, columns: int = 4) -> str:
    if not rows:
        return ""
    counts, open_depth = Counter(row.depth for row in rows), 0
    while counts[open_depth] and sum(counts[n] for n in range(open_depth + 2)) <= _MOST_OPEN_ROWS:
        open_depth += 1
    classes = ("name", "shape", "size", "trainable")[:columns]
    head = "".join(
        f'<span class="{name}">{text}</span> ' for name, text in zip(classes, COLUMNS, strict=False)
    )
    if stats is not None:
        head += (
            f'<span class="figures">{"".join(f"<span>{t}</span>" for t in (*FIGURES, "Histogram"))}</span>'
        )
    parts = [f'<h2>{title}</h2><div class="tree"><div class="row head">{head}</div>']
    for row, next_depth in zip(rows, [*(row.depth for row in rows[1:]), 0], strict=True):
        cells = " ".join(_cells(row, stats, columns))
        if next_depth > row.depth:
            parts.append(
                f'<details{" open" * (row.depth < open_depth)}><summary class="row">{cells}</summary><div>'
            )
        else:
            parts.append(f'<div class="row">{cells}</div>' + "</div></details>" * (row.depth - next_depth))
    return "\n".join(parts) + "</div>"


def _cells(row: Row, stats: _Measured | None, columns: int) -> Iterator[str]:
    label, shape, size, bar = map(_text, cells_of(row))
    found = stats.get(row.label) if stats and row.shape else None
    notes = [_text(text) for text in shortened([text for text in row.attributes if text])]
    if found and (found.nan or found.inf):
        notes.append(f"<strong>{spell_non_finite(found.nan, found.inf)}</strong>")
    yield f'<span class="name">{label}{"".join(f" <small>{note}</small>" for note in notes)}</span>'
    yield f'<span class="shape">{shape}</span> <span class="size">{size}</span>'
    if columns > 3:
        yield f'<span class="trainable{" learns" * bool(row.trainable_size and row.is_known)}">{bar}</span>'
    if stats is not None:
        yield f'<span class="figures">{"".join(_figures(found)) if found else ""}</span>'


def _figures(found: Statistics) -> Iterator[str]:
    for title, text in zip(FIGURES, figures_of(found), strict=True):
        yield f'<span title="{title}">{_text(text)}</span>'
    if counts := found.histogram:
        most = max(counts)
        # Rounded up, so that a lone outlier shows.
        heights = [-(-count * _BAR_HEIGHT // most) for count in counts]
        steps = "".join(f"V{_BAR_HEIGHT - height}h1" for height in heights)
        yield (
            f'<svg viewBox="0 0 {BINS} {_BAR_HEIGHT}" preserveAspectRatio="none" '
            'role="img" aria-label="Histogram">'
            f'<path d="M{(BINS - len(counts)) // 2} {_BAR_HEIGHT}{steps}V{_BAR_HEIGHT}z"/></svg>'
        )
