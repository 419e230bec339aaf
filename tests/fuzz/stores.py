"""The two kinds of index in a store of named modules, and the requirements that users type."""

import functools
import tempfile
from pathlib import Path

import hubdesc
from hubdesc.catalog import indexes
from hubdesc.catalog.names import Requirement
from tests.store.releases import release

INDEX, NAMES = indexes.index_of("lac"), indexes.NAMES


@functools.cache
def _store():
    scratch = tempfile.TemporaryDirectory()
    folder, store = Path(scratch.name), Path(scratch.name, "store")
    hubdesc.publish(release(folder / "base", "lac", "1.0", 1, summary="词法分析"), store)
    hubdesc.publish(release(folder / "adapter", "Lac", "2.0", 2, base=hubdesc.load(folder / "base")), store)
    return scratch, store, {file: (store / file).read_bytes() for file in (INDEX, NAMES)}


def index_seeds():
    return [_store()[2][INDEX]]


def names_seeds():
    return [_store()[2][NAMES]]


def _store_with(file, data):
    _, store, sound = _store()
    for name, content in {**sound, file: data}.items():
        (store / name).write_bytes(content)
    return store


def read_index(data):
    store = _store_with(INDEX, data)
    entries = hubdesc.list_published(store)
    assert all((store / entry.folder).resolve().is_relative_to(store.resolve()) for entry in entries)
    assert indexes.read_index(indexes.write_index(entries), "lac") == entries
    assert hubdesc.load("lac>=2", store=store).weights["base.w"][0] == 1


def read_names(data):
    assert len(hubdesc.list_published(_store_with(NAMES, data))) in (0, 2)
    table = indexes.read_names(data)
    assert indexes.read_names(indexes.write_names(table)) == table


def read_requirement(data):
    wanted = Requirement.of(data.decode(errors="surrogateescape"))
    assert all(
        wanted.covers(version)
        for version in ("1.2", "2.0rc1", wanted.exact or "3")
        if wanted.accepts(version)
    )
