"""Modules made, and damaged, without Paddle."""

import io
import shutil
import stat
import tarfile
import zipfile

import numpy as np

import hubdesc
from hubdesc.descriptor.manifest import WEIGHTS
from hubdesc.formats.native.writing import Draft
from hubdesc.formats.weights import TensorSource
from hubdesc.store.locations import Place
from tests.examples import PADDLEHUB


def write(path, arrays, *, specs=None, assets=None, graph=None, max_shard_size=10**9, **fields):
    params = {name: hubdesc.ParamSpec(shape=a.shape, dtype=a.dtype.name) for name, a in arrays.items()}
    draft = Draft(
        desc=hubdesc.ModuleDesc(params=params | (specs or {}), **fields),
        tensors={WEIGHTS: {name: TensorSource(a.shape, a.dtype.name, a.copy) for name, a in arrays.items()}},
        assets=assets or {},
        graph=graph,
        registry=None,
        max_shard_size=max_shard_size,
        max_bytes=10**8,
    )
    draft.write(Place.of(path), overwrite=True)
    return path


def write_version(path, version, size=100):
    """A module of two shards and an asset, all of which tell its version."""
    arrays = {name: np.full(size, version, "float32") for name in ("a.weight", "b.weight")}
    assets = {"sub/词 #1.txt": str(version).encode()}
    return write(path, arrays, assets=assets, info={"version": str(version)}, max_shard_size=4 * size)


def version_of(module):
    """The version, once it is sure that all the parts agree on it."""
    version = int(module.desc.info["version"])
    assert [set(array.tolist()) for array in module.weights.values()] == [{version}] * 2
    assert module.assets["sub/词 #1.txt"].read_text() == str(version)
    return version


def sample(name, folder):
    return shutil.copytree(PADDLEHUB / name / "module", folder / name)


def flip(file, at):
    data = bytearray(file.read_bytes())
    data[at] ^= 1
    file.write_bytes(data)


def files_in(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }


def archive_with(path, entries):
    """Each entry is a name, its bytes, and whether it is a link."""
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as packed:
            for name, content, is_link in entries:
                entry = zipfile.ZipInfo(name)
                entry.external_attr = stat.S_IFLNK << 16 if is_link else 0
                packed.writestr(entry, content, zipfile.ZIP_DEFLATED)
        return path
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as packed:
        for name, content, is_link in entries:
            entry = tarfile.TarInfo(name)
            if is_link:
                entry.type, entry.linkname = tarfile.SYMTYPE, content.decode()
            else:
                entry.size = len(content)
            packed.addfile(entry, io.BytesIO(content))
    return path


def write_keys(folder, name):
    """The paths of a new private key and of its public key."""
    from cryptography.hazmat.primitives import serialization as form
    from cryptography.hazmat.primitives.asymmetric import ec

    key, private, public = (
        ec.generate_private_key(ec.SECP256R1()),
        folder / f"{name}.key",
        folder / f"{name}.pub",
    )
    private.write_bytes(key.private_bytes(form.Encoding.PEM, form.PrivateFormat.PKCS8, form.NoEncryption()))
    public.write_bytes(
        key.public_key().public_bytes(form.Encoding.PEM, form.PublicFormat.SubjectPublicKeyInfo)
    )
    return private, public
