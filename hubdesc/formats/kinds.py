"""What a file is, by its first bytes."""

from __future__ import annotations

import re

HEAD = 64  # enough of them

SAFETENSORS = "safetensors"
PICKLE = "pickle"
RECORD = "tensor record"
PYTORCH = "PyTorch"
ONNX = "ONNX"
PADDLE_LITE = "Paddle-Lite"
LFS_POINTER = "Git LFS pointer"
WEB_PAGE = "web page"
OTHER_WEIGHTS = ("HDF5", "GGUF", "TensorFlow Lite", "NumPy")
OTHER_ARCHIVES = ("xz", "bzip2", "Zstandard", "7z", "RAR")

# In this order: a safetensors file starts with a length, which can look like anything.
_OPENINGS = {
    SAFETENSORS: rb".{4}\0{4}\{",
    PYTORCH: rb"\x80[\x02-\x05](\x95.{8})?\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19",
    PICKLE: rb"\x80[\x02-\x05]",
    RECORD: rb"\0{16}.[\0-\x04]\0\0\x08|\0{4}[\x01-\x40]\0{7}.{4}\0{4}",  # without and with sequence lengths
    ONNX: rb"\x08[\x01-\x20][\x12\x1a\x22\x28\x32\x3a]",
    PADDLE_LITE: rb"[\x01\x02]\0(v?\d+\.\d|[0-9a-f]{7})",  # its format's version, and its writer's
    LFS_POINTER: rb"version https://git-lfs\.",
    WEB_PAGE: rb"(\xef\xbb\xbf)?\s*<(?i:!doctype|html|head|body|script|!--|\?xml|error)",
    "HDF5": rb"\x89HDF",
    "GGUF": rb"GGUF",
    "TensorFlow Lite": rb".{4}TFL3",
    "NumPy": rb"\x93NUMPY",
    "xz": rb"\xfd7zXZ\0",
    "bzip2": rb"BZh[1-9]1AY&SY",
    "Zstandard": rb"\x28\xb5\x2f\xfd",
    "7z": rb"7z\xbc\xaf\x27\x1c",
    "RAR": rb"Rar!\x1a\x07",
}


def kind_of(head: bytes) -> str | None:
    return next((kind for kind, opening in _OPENINGS.items() if re.match(opening, head, re.DOTALL)), None)
