"""Modules with a name and a version, made without Paddle."""

import contextlib
import dataclasses
import json
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

import hubdesc
from hubdesc.catalog import indexes
from hubdesc.formats.native.adapters import Lender
from hubdesc.formats.native.drafting import draft_of_arrays
from hubdesc.store.locations import Place

KEY, OTHER_KEY = (ec.derive_private_key(secret, ec.SECP256R1()) for secret in (1234, 5678))


def release(path, name="lac", version="1.0", value=1, *, base=None, key=None, **info):
    """Its tensor "w" holds the value. An adapter borrows all of its base's, under longer names."""
    arrays = {"w": np.full(4, value, "float32")}
    arrays |= {f"base.{name}": array for name, array in base.weights.items()} if base else {}
    params = {name: hubdesc.ParamSpec(shape=(4,), dtype="float32") for name in arrays}
    desc = hubdesc.ModuleDesc(params=params, info={"name": name, "version": version, **info})
    draft, place = draft_of_arrays(desc, arrays, None, None, 10**6), Place.of(path)
    draft = dataclasses.replace(draft, assets={"sub/词.txt": b"words"})
    (Lender(base._contents).adapter(draft, place) if base else draft).write(place, overwrite=True)
    if key:
        hubdesc.sign(path, key)
    return path


def value_of(requirement, store, tensor="w", **options):
    return int(hubdesc.load(requirement, store=store, **options).weights[tensor][0])


def listed(store, name=None):
    return [str(entry) for entry in hubdesc.list_published(store, name)]


def alter_index(store, index, **fields):
    """Change the last entry of the name `index`."""
    file = store / indexes.index_of(index)
    document = json.loads(file.read_bytes())
    document["versions"][-1] |= fields
    file.write_text(json.dumps(document))


def adapter_of_all(base, path):
    """The module chat 1.0, which borrows every tensor."""
    desc = hubdesc.ModuleDesc(params=base.desc.params, info={"name": "chat", "version": "1.0"})
    draft = draft_of_arrays(desc, base.weights, None, None, 10**6)
    Lender(base._contents).adapter(draft, Place.of(path)).write(Place.of(path), overwrite=False)
    return path


def race(folder, store):
    """Equal and other bytes of one version, another version and another name, all at once.

    Gives the entry that won the version.
    """
    plans = [("lac", "1.0", 1), ("lac", "1.0", 1), ("LAC", "1.0.0", 2), ("lac", "2.0", 3), ("senta", "1", 4)]
    sources = [release(folder / f"source{at}", *plan) for at, plan in enumerate(plans)]
    together = threading.Barrier(len(sources))

    def publish(source):
        together.wait(timeout=120)
        with contextlib.suppress(FileExistsError):
            return hubdesc.publish(source, store)

    with ThreadPoolExecutor(len(sources)) as pool:
        first, same, other, *rest = pool.map(publish, sources, timeout=240)
    assert first == same and (first is None) != (other is None)
    entries = hubdesc.list_published(store)
    assert entries == [first or other, *rest]
    assert [value_of(str(entry), store) for entry in entries] == [1 if first else 2, 3, 4]
    return entries[0]


def rivals_in(paths, winner):
    """The files of a store that a writer left, or that belong to another module of the winner's version."""
    version = winner.folder.rpartition("/")[0]
    return [p for p in paths if ".hubdesc-" in p or (f"{version}/" in p and winner.folder not in p)]


def write_keys(folder):
    """The files of KEY: the private one, and the public one."""
    pem, private, public = serialization.Encoding.PEM, folder / "release.key", folder / "release.pub"
    private.write_bytes(
        KEY.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    public.write_bytes(KEY.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo))
    return private, public


def shell_environment():
    """One in which `hubdesc` and `python` are those that run the tests."""
    return {**os.environ, "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])}
