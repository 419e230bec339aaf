"""The commands that write: edit, convert, export and sign."""

from __future__ import annotations

import dataclasses
from typing import Annotated

import typer

from hubdesc import saving
from hubdesc.cli import output, settings
from hubdesc.cli.differences import lines_of
from hubdesc.cli.extras import parse_extras, with_extras
from hubdesc.cli.settings import STOP_GRADIENT, AssetOption, parse_assets
from hubdesc.comparing import names_in
from hubdesc.descriptor import editing, wire_form
from hubdesc.descriptor.differences import Difference, diff, diff_tables
from hubdesc.descriptor.manifest import Manifest
from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.errors import UsageError, bullets, warn
from hubdesc.formats.contents import Contents, ReadOptions
from hubdesc.formats.native.drafting import place_to_change, with_assets
from hubdesc.formats.native.layout import LAYOUT
from hubdesc.formats.opening import open_unchecked
from hubdesc.module import Module, cut_points_of, load
from hubdesc.store.files import Scratch, naming
from hubdesc.store.locations import Place, label_of
from hubdesc.values.limits import MAX_BYTES
from hubdesc.verifying import outside_the_digest

Repeated = list[str] | None
OwnModule = Annotated[
    str, typer.Argument(metavar="PATH", help="A module in hubdesc's format: a folder, an archive or a URL.")
]
Destination = Annotated[str, typer.Argument(metavar="DST", help="Where to write.")]


def edit(
    path: OwnModule,
    info: Annotated[
        Repeated,
        typer.Option(
            metavar="NAME=VALUE",
            help="Set the name, version, type, summary, author, author_email or license.",
        ),
    ] = None,
    extra: Annotated[
        Repeated,
        typer.Option(
            metavar="NAME=JSON", help="Set an entry of extra_info. NAME=@FILE reads the JSON from a file."
        ),
    ] = None,
    remove_extra: Annotated[
        Repeated, typer.Option(metavar="NAME", help="Remove an entry of extra_info.")
    ] = None,
    asset: AssetOption = None,
    remove_asset: Annotated[Repeated, typer.Option(metavar="NAME", help="Remove an asset.")] = None,
    select: Annotated[
        Repeated,
        typer.Option(
            metavar="PATTERN", help='Change these parameters, such as "*.bias". The default is all.'
        ),
    ] = None,
    variable: Annotated[
        Repeated,
        typer.Option(
            metavar="PATTERN",
            help="Change these buffers or values of the graph, with --set stop_gradient=true.",
        ),
    ] = None,
    exclude: Annotated[Repeated, typer.Option(metavar="PATTERN", help="Leave these as they are.")] = None,
    set_: Annotated[
        Repeated,
        typer.Option(
            "--set",
            metavar="NAME=VALUE",
            help='Set an attribute, such as learning_rate=0.1 or "clip=ClipGradByNorm(1)".',
        ),
    ] = None,
    freeze: Annotated[
        bool, typer.Option("--freeze", help="Set trainable=false, and hold the norms' statistics.")
    ] = False,
    unfreeze: Annotated[bool, typer.Option("--unfreeze", help="Undo --freeze.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the changes, and write nothing.")] = False,
) -> None:
    """Change a module's metadata, assets and attributes in place.

    It makes all the changes or none, and rewrites no weights. Each option that takes a value may be repeated.
    """
    if freeze and unfreeze:
        raise UsageError(
            "--freeze and --unfreeze give trainable different values", hint="Run edit once for each."
        )
    implied = [editing.FREEZE] * freeze + [editing.UNFREEZE] * unfreeze
    values, texts = settings.parse_attributes(set_ or (), *implied), settings.parse_info(info or ())
    assets, extras = parse_assets(asset or (), remove_asset or ()), parse_extras(extra or ())
    is_stopped = values.pop(STOP_GRADIENT, None)
    _check_variables(bool(variable), is_stopped, bool(values), bool(select), bool(exclude))
    if not values and (select or (exclude and not variable)):
        raise UsageError(
            "there is nothing to set on these parameters", hint="Give --set NAME=VALUE or --freeze."
        )
    if not (values or variable or texts or assets or extras or remove_extra):
        hint = "Give --info, --extra, --asset, --set or --freeze. `hubdesc edit --help` has the rest."
        raise UsageError("there is nothing to set", hint=hint)
    changes: list[Difference] = []
    lines: list[str] = []

    def change(stored: bytes) -> bytes:
        old, manifest = wire_form.read(ModuleDesc, stored, None, MAX_BYTES)
        new = old.edit(*select or (), exclude=exclude, **values) if values else old
        if variable:
            new = editing.with_stop_gradient(
                new, variable, exclude or (), is_stopped, _of_the_graph(contents)
            )
        extra_info = with_extras(old.extra_info, extras, remove_extra or ())
        new = dataclasses.replace(new, info={**old.info, **texts}, extra_info=extra_info)
        changes[:] = diff(old, new)
        if assets:
            before, manifest = manifest, with_assets(contents, manifest, assets, supply)
            changes.extend(diff_tables("assets", _assets_in(before), _assets_in(manifest)))
        lines[:] = lines_of(changes, {}, names_in(old, new))
        # An older format's descriptor would come out with other bytes, and so with another digest.
        return wire_form.write(new, manifest, None, MAX_BYTES) if changes else stored

    place = Place.of(path)
    with output.progress_bar(), naming(place.label), Scratch() as supply:
        contents = open_unchecked(place, ReadOptions(), lazily=True)
        if (stored := contents.descriptor_bytes) is None:
            raise UsageError(
                "only a module in hubdesc's format can be edited, and other files are never changed in place",
                hint="Convert it first, with `hubdesc convert SRC DST`, and edit the result.",
            )
        if dry_run:
            change(stored)
        else:
            place_to_change(place, contents).edit(LAYOUT, change, supply=supply)
    for line in lines:
        output.say(line)
    count = f"{len(changes):,} change{'s' * (len(changes) != 1)}"
    output.say(f"{count}; nothing was written." if dry_run or not changes else f"{count} written.")


def _assets_in(manifest: Manifest | None) -> dict[str, str]:
    return {entry.inner_name: entry.digest.hex()[:16] for entry in (manifest or Manifest()).assets}


def _check_variables(
    is_chosen: bool, is_stopped: bool | None, sets_parameters: bool, selects: bool, excludes: bool
) -> None:
    if is_stopped is not None and not is_chosen:
        raise UsageError(
            "stop_gradient is set on variables, and none is chosen",
            hint="Give --variable PATTERN. A parameter's attribute is 'trainable', which --freeze turns off.",
        )
    if is_chosen and is_stopped is None:
        hint = "A variable has no other attribute. To choose parameters, use --select."
        raise UsageError("--variable needs --set stop_gradient=true or false", hint=hint)
    if is_chosen and sets_parameters and (excludes or not selects):
        raise UsageError(
            "these options change both variables and parameters, and it is unclear which ones",
            hint="Run edit once for each. One run does both only with --select, and without --exclude.",
        )


def _of_the_graph(contents: Contents) -> list[str]:
    """The names of its inputs and cut points."""
    points = cut_points_of(contents)
    inputs = [spec.name for signature in contents.desc.signatures.values() for spec in signature.inputs]
    return [] if points is None else list(dict.fromkeys([*inputs, *points]))


def convert(
    source: output.SourceArgument,
    destination: Destination,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a module that is at DST.")] = False,
    digest: output.DigestOption = None,
    key: output.PublicKeyOption = None,
    max_shard_size: Annotated[
        int | None,
        typer.Option(metavar="BYTES", min=1, help="Split the weights into files of so many bytes."),
    ] = None,
    asset: AssetOption = None,
    entry: output.EntryOption = None,
    base: output.BaseOption = None,
    store: output.StoreOption = None,
) -> None:
    """Write a model in hubdesc's format.

    DST is an archive if it ends in .tar, .tar.gz or .zip, and otherwise a folder. Nothing is written
    unless SRC meets --digest and --key.
    """
    assets = parse_assets(asset or ())
    with output.progress_bar():
        module = _load(source, digest, key, entry, base, store)
        module.save(destination, overwrite=overwrite, max_shard_size=max_shard_size, assets=assets)
    output.say(f"Wrote {label_of(destination)}")


def _load(
    source: str, digest: str | None, key: str | None, entry: str | None, base: str | None, store: str | None
) -> Module:
    module = load(source, digest=digest, public_key=key, key=entry, base=base, store=store)
    if digest is not None and (files := outside_the_digest(module._contents)):
        warn(
            "the digest does not cover these files beside the model, which go along unchecked:"
            + bullets(files)
        )
    return module


def export(
    source: output.SourceArgument,
    destination: Destination,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the files that are at DST.")
    ] = False,
    digest: output.DigestOption = None,
    key: output.PublicKeyOption = None,
    asset: AssetOption = None,
    entry: output.EntryOption = None,
    base: output.BaseOption = None,
    store: output.StoreOption = None,
) -> None:
    """Write a model for an engine or for another tool.

    DST's suffix chooses the format. A .pdmodel or an .onnx gets the graph, with the assets beside it.
    A .pdparams or a .safetensors gets the weights alone.
    """
    assets = parse_assets(asset or ())
    with output.progress_bar():
        module = _load(source, digest, key, entry, base, store)
        module.export(destination, overwrite=overwrite, assets=assets or None)
    output.say(f"Wrote {label_of(destination)}")


def sign(
    path: OwnModule,
    key: Annotated[str, typer.Option(metavar="PEM", help="Sign with this private key, on the curve P-256.")],
) -> None:
    """Check a module, and write its signature.

    The signature is the file hubdesc.sig, which `hubdesc verify --key` checks with the public key. A later
    edit removes it.
    """
    with output.progress_bar():
        saving.sign(path, key)
    output.say(f"Signed {label_of(path)}")
