"""The commands that write: edit, convert, export and sign."""

from __future__ import annotations

import dataclasses
from typing import Annotated

import typer

from hubdesc import saving
from hubdesc.cli import output, settings
from hubdesc.cli.settings import AssetOption, parse_assets
from hubdesc.descriptor import editing, wire_form
from hubdesc.descriptor.differences import Difference, diff, diff_tables
from hubdesc.descriptor.manifest import Manifest
from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.errors import UsageError
from hubdesc.formats.contents import ReadOptions
from hubdesc.formats.native.drafting import place_to_change, with_assets
from hubdesc.formats.native.layout import LAYOUT
from hubdesc.formats.opening import open_unchecked
from hubdesc.module import load
from hubdesc.store.files import Scratch, naming
from hubdesc.store.locations import Place, label_of
from hubdesc.values.limits import MAX_BYTES

Repeated = list[str] | None
Source = Annotated[str, typer.Argument(metavar="SRC", show_default=False)]
Destination = Annotated[str, typer.Argument(metavar="DST", show_default=False)]


def edit(
    path: output.PathArgument,
    select: Annotated[
        Repeated, typer.Option(metavar="PATTERN", help="Parameters to change [default: all].")
    ] = None,
    exclude: Annotated[Repeated, typer.Option(metavar="PATTERN", help="Parameters to leave out.")] = None,
    set_: Annotated[
        Repeated,
        typer.Option(
            "--set", metavar="NAME=VALUE", help="Such as trainable=false or regularizer=L2Decay(1e-7)."
        ),
    ] = None,
    freeze: Annotated[
        bool, typer.Option("--freeze", help="Set trainable=false, and hold the norms' statistics.")
    ] = False,
    unfreeze: Annotated[bool, typer.Option("--unfreeze", help="Undo --freeze.")] = False,
    info: Annotated[Repeated, typer.Option(metavar="NAME=VALUE", help="Such as version=1.10.")] = None,
    asset: AssetOption = None,
    remove_asset: Annotated[Repeated, typer.Option(metavar="NAME", help="Remove an asset.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the change and write nothing.")] = False,
) -> None:
    """Change attributes, metadata and assets, atomically. No weights are rewritten. Options repeat."""
    implied = [editing.FREEZE] * freeze + [editing.UNFREEZE] * unfreeze
    values, texts = settings.parse_attributes(set_ or (), *implied), settings.parse_info(info or ())
    assets = parse_assets(asset or (), remove_asset or ())
    if not values and (select or exclude or not (texts or assets)):
        raise UsageError(
            "there is nothing to set",
            hint="Give --set NAME=VALUE or --freeze; or --info, --asset or --remove-asset alone.",
        )
    changes: list[Difference] = []

    def change(stored: bytes) -> bytes:
        old, manifest = wire_form.read(ModuleDesc, stored, None, MAX_BYTES)
        new = old.edit(*select or (), exclude=exclude, **values) if values else old
        new = dataclasses.replace(new, info={**old.info, **texts})
        changes.extend(diff(old, new))
        if assets:
            before, manifest = manifest, with_assets(contents, manifest, assets, supply)
            changes.extend(diff_tables("assets", _assets_in(before), _assets_in(manifest)))
        return wire_form.write(new, manifest, None, MAX_BYTES)

    place = Place.of(path)
    with output.progress_bar(), naming(place.label), Scratch() as supply:
        contents = open_unchecked(place, ReadOptions(), lazily=True)
        if (stored := contents.descriptor_bytes) is None:
            raise UsageError(
                "files of Paddle or PaddleHub are never changed in place",
                hint="Convert it first, and edit the result.",
            )
        if dry_run:
            change(stored)
        else:
            place_to_change(place, contents).edit(LAYOUT, change, supply=supply)
    for each in changes:
        output.say(str(each))
    count = f"{len(changes):,} change{'s' * (len(changes) != 1)}"
    output.say(f"{count}; nothing was written." if dry_run or not changes else f"{count} written.")


def _assets_in(manifest: Manifest | None) -> dict[str, str]:
    return {entry.inner_name: entry.digest.hex()[:16] for entry in (manifest or Manifest()).assets}


def convert(
    source: Source,
    destination: Destination,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a module that is at DST.")] = False,
    max_shard_size: Annotated[
        int | None, typer.Option(metavar="BYTES", min=1, help="Split the weights anew, at this size.")
    ] = None,
    asset: AssetOption = None,
    entry: output.EntryOption = None,
    base: output.BaseOption = None,
) -> None:
    """Write SRC in hubdesc's format. DST is an archive if it ends in .tar, .tar.gz or .zip."""
    assets = parse_assets(asset or ())
    with output.progress_bar():
        load(source, key=entry, base=base).save(
            destination, overwrite=overwrite, max_shard_size=max_shard_size, assets=assets
        )
    output.say(f"Wrote {label_of(destination)}")


def export(
    source: Source,
    destination: Destination,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a file that is at DST.")] = False,
    entry: output.EntryOption = None,
    base: output.BaseOption = None,
) -> None:
    """Write SRC's weights alone, for other tools. DST ends in .pdparams or .safetensors."""
    with output.progress_bar():
        load(source, key=entry, base=base).export(destination, overwrite=overwrite)
    output.say(f"Wrote {label_of(destination)}")


def sign(
    path: output.PathArgument,
    key: Annotated[
        str, typer.Option(metavar="PEM", help="The private key, on the curve P-256.", show_default=False)
    ],
) -> None:
    """Check a module, and write its signature, hubdesc.sig."""
    with output.progress_bar():
        saving.sign(path, key)
    output.say(f"Signed {label_of(path)}")
