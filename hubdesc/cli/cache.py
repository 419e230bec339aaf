"""hubdesc cache"""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Annotated

import typer

from hubdesc.cli import output
from hubdesc.store.files import naming

if TYPE_CHECKING:
    from hubdesc.store.cache import Cache, CachedModule

_DAY = 24 * 60 * 60

app = typer.Typer(help="List and remove downloaded modules.", no_args_is_help=True, rich_markup_mode=None)

CacheDir = Annotated[
    str | None,
    typer.Option(metavar="FOLDER", help="Use this cache, and not $HUBDESC_CACHE or the user's own."),
]


@app.command("list")
def list_modules(cache_dir: CacheDir = None, json: output.JsonFlag = False) -> None:
    """Show the downloaded modules.

    Each line has a module's digest, size, last use and URL. The most recent comes first.
    """
    cache = _open(cache_dir)
    with naming(cache.root):
        modules, size = cache.modules(), cache.size()
    if json:
        output.say_json({"folder": str(cache.root), "size": size, "modules": modules})
        return
    for module in modules:
        day = time.strftime("%Y-%m-%d", time.localtime(module.last_used))
        marks = " (pinned)" * module.is_pinned + " (superseded)" * module.is_superseded
        output.say(f"{module.digest}  {_size(module.size):>9}  {day}  {module.source or 'unknown'}{marks}")
    output.say(f"{_count(modules)}, {_size(size)} in {cache.root}")


@app.command()
def prune(
    older_than: Annotated[
        float | None, typer.Option(metavar="DAYS", min=0, help="Also remove any module unused for so long.")
    ] = None,
    all_: Annotated[bool, typer.Option("--all", help="Remove every module, pinned ones too.")] = False,
    cache_dir: CacheDir = None,
) -> None:
    """Free disk space.

    It removes unfinished downloads, and each unpinned module whose URL has given a newer one.
    """

    def is_unwanted(module: CachedModule) -> bool:
        is_old = older_than is not None and time.time() - module.last_used >= older_than * _DAY
        return all_ or is_old or (module.is_superseded and not module.is_pinned)

    cache = _open(cache_dir)
    with naming(cache.root):
        before, removed = cache.size(), cache.prune(is_unwanted)
        after, kept = cache.size(), cache.modules()
    output.say(f"Removed {_count(removed)}, and freed {_size(max(0, before - after))}.")
    if kept:
        output.say(f"Kept {_count(kept)} of {_size(after)}. --older-than DAYS or --all removes more.")


def _open(folder: str | None) -> Cache:
    from hubdesc.store.cache import Cache

    return Cache(folder)


def _count(modules: list[CachedModule]) -> str:
    return f"{len(modules):,} module{'s' * (len(modules) != 1)}"


def _size(count: int) -> str:
    for unit, scale in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count} B"
