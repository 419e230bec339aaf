"""What mends a shard that a run's steps share, since one bad byte in it would harm them all.

A shard is read as equal blocks. Its parity file is the XOR of the blocks, and then the CRC-32 of each.
The checksums find a bad block, and the XOR of the other blocks with the parity is what it was.
"""

from __future__ import annotations

import contextlib
import zlib
from pathlib import Path

import numpy as np

from hubdesc.formats.weights import Array
from hubdesc.store import system
from hubdesc.store.files import write_flushed
from hubdesc.store.layout import RESERVED

_FOLDER = f"{RESERVED}parity"
_SECTOR, _BLOCKS, _LARGEST_BLOCK = 4096, 64, 2**20


def protect(step: Path) -> None:
    """Leave the run with parity files for the shards that this step, its last, shares with others."""
    folder = step.parent / _FOLDER
    with contextlib.suppress(OSError):  # the step is durable without them
        shared = {_parity_of(shard): shard for shard in _shards(step) if shard.stat().st_nlink > 1}
        for stale in set(folder.glob("*")) - shared.keys():
            stale.unlink()
        for file, shard in shared.items():
            if not file.exists():
                folder.mkdir(exist_ok=True)
                total, checksums = _summed(shard)
                write_flushed(folder / "new", total.tobytes() + checksums.tobytes())
                system.replace(folder / "new", file)
        if not shared:
            folder.rmdir()


def mend(step: Path) -> list[str]:
    """Put right each shard that has one bad block, for all the steps that share it. Returns their names."""
    mended = []
    for shard in _shards(step):
        with contextlib.suppress(OSError):  # it has no parity file, or the run is read only
            if _mend(shard, _parity_of(shard).read_bytes()):
                mended.append(shard.name)
    return mended


def _mend(shard: Path, parity: bytes) -> bool:
    total, checksums = _summed(shard)
    size = total.size
    if len(parity) != size + checksums.nbytes:
        return False
    wanted = np.frombuffer(parity, checksums.dtype, offset=size)
    bad = np.flatnonzero(checksums != wanted).tolist()
    if len(bad) != 1:
        return False
    errors = total ^ np.frombuffer(parity, np.uint8, size)
    with shard.open("r+b") as file:
        file.seek(bad[0] * size)
        found = np.frombuffer(file.read(size), np.uint8)
        block = (found ^ errors[: found.size]).tobytes()
        if zlib.crc32(block) != wanted[bad[0]]:
            return False
        file.seek(bad[0] * size)
        file.write(block)
    system.flush(shard)
    return True


def _summed(shard: Path) -> tuple[Array, Array]:
    size = min(_LARGEST_BLOCK, (shard.stat().st_size // (_BLOCKS * _SECTOR) + 1) * _SECTOR)
    total, checksums = np.zeros(size, np.uint8), []
    with shard.open("rb") as file:
        while block := file.read(size):
            total[: len(block)] ^= np.frombuffer(block, np.uint8)
            checksums.append(zlib.crc32(block))
    return total, np.array(checksums, "<u4")


def _shards(step: Path) -> list[Path]:
    """What lies outside the run's folder is never changed."""
    return [] if step.is_symlink() else [file for file in step.glob("*.safetensors") if not file.is_symlink()]


def _parity_of(shard: Path) -> Path:
    """A shard's name ends in a part of its digest."""
    return shard.parent.parent / _FOLDER / shard.stem.rpartition("-")[2]
