"""What a file is, by its first bytes, and what to say of one that no reader takes."""

from __future__ import annotations

import re
from typing import BinaryIO, NoReturn

from hubdesc.errors import ChecksumError, DecodeError, HubDescError, UnsupportedError
from hubdesc.formats import weight_files
from hubdesc.formats.contents import ReadOptions
from hubdesc.store import archives
from hubdesc.store.files import naming
from hubdesc.store.trees import Tree

HEAD = 64  # enough of them

SAFETENSORS = "safetensors"
PICKLE = "pickle"
RECORD = "tensor record"
PYTORCH = "PyTorch"
ONNX = "ONNX"
PADDLE_LITE = "Paddle-Lite"
LFS_POINTER = "Git LFS pointer"
WEB_PAGE = "web page"
# Never another model's assets. Adding a kind changes the digest of a folder that holds such a file.
MODELS = (SAFETENSORS, PICKLE, RECORD, PYTORCH, ONNX)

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
_OTHER_ARCHIVES = ("xz", "bzip2", "Zstandard", "7z", "RAR")
# What to do instead. A kind that gets a reader leaves this table.
_NOT_READ = {
    ONNX: "Use the Paddle model that it was made from, or convert it with X2Paddle.",
    PADDLE_LITE: "Use the inference export that paddle_lite_opt made it from.",
    **dict.fromkeys(
        ("HDF5", "GGUF", "TensorFlow Lite", "NumPy"),
        "Read it with its own library, and store the arrays with hubdesc.pack.",
    ),
}

_MOST_LOOKED_AT = 200
_MOST_NAMED = 5
_PAGES = (".html", ".htm", ".xml", ".svg", ".md")
_OF_MODELS = (".pdparams", ".safetensors", ".pdmodel", ".pdiparams")
_FAILED_DOWNLOADS = (None, LFS_POINTER, WEB_PAGE)


def kind_of(head: bytes) -> str | None:
    return next((kind for kind, opening in _OPENINGS.items() if re.match(opening, head, re.DOTALL)), None)


def kind_of_file(file: BinaryIO) -> str | None:
    """Also the kinds that the first bytes do not show. The file is left at its start."""
    kind = kind_of(file.read(HEAD)) or (PYTORCH if archives.is_torch_file(file) else None)
    file.seek(0)
    return kind


def find(tree: Tree) -> list[str]:
    """As the last reader, in a folder without a model: the failed downloads that have the name of one."""
    names = [name for name in tree.names() if name.lower().endswith(_OF_MODELS) and not name.startswith(".")]
    heads = {name: tree.head(name, archives.HEAD) for name in names if tree.size(name) is not None}
    failed = [name for name, head in heads.items() if kind_of(head) in _FAILED_DOWNLOADS]
    return [name for name in failed if not archives.may_be_torch_file(heads[name])]


def read(tree: Tree, found: str, options: ReadOptions) -> NoReturn:
    error = _explain_unread(tree, found)
    error.file = tree.name_of(found)
    if isinstance(error, ChecksumError):
        error.changed = (found,)
    raise error


def explain(tree: Tree) -> HubDescError | None:
    if not tree.entry:
        return _explain_folder(tree)
    if tree.size(tree.entry) is None:
        return None
    return _explain_unread(tree, tree.entry)


def _explain_unread(tree: Tree, path: str) -> HubDescError:
    head = tree.head(path, HEAD)
    if error := explain_file(head):
        return error
    if is_selected_rows(tree, path):
        return weight_files.selected_rows()
    hint = hint_for_text(head)
    if archives.has_archive_name(path):
        return DecodeError("this is no zip or tar archive, or its first bytes are cut or damaged", hint=hint)
    return ChecksumError(
        "this is not hubdesc's format, nor one of Paddle's, or its first bytes are cut or damaged", hint=hint
    )


def hint_for_text(head: bytes) -> str | None:
    text = " ".join(head.decode("latin1").split())
    is_text = text and text.isascii() and text.isprintable()
    return f"It holds text that starts {text!r}. Has a download failed?" if is_text else None


def explain_file(head: bytes) -> HubDescError | None:
    """The error for a file that starts with these bytes, if they show that it is none of Paddle's."""
    kind = kind_of(head)
    if not head:
        return ChecksumError("the file is empty", hint="Fetch or save it again.")
    if kind == LFS_POINTER:
        return ChecksumError(
            "this is a Git LFS pointer, not the file that it stands for",
            hint="Run `git lfs pull` in the repository, or download the file itself.",
        )
    if kind == WEB_PAGE:
        return DecodeError(
            "this is an HTML or XML page, not a model: a download has probably failed",
            hint="Open it to see what the server said, and use the link to the file itself.",
        )
    if kind in _OTHER_ARCHIVES:
        return UnsupportedError(
            f"this file is compressed with {kind}, and hubdesc unpacks only zip, tar and tar.gz",
            features=[kind],
            hint="Unpack it, and give the result.",
        )
    return _not_read(kind) if kind in _NOT_READ else None


def is_selected_rows(tree: Tree, path: str) -> bool:
    if tree.head(path, 4) != bytes(4):
        return False
    with naming(tree.name_of(path)), tree.fetch(path).open("rb") as file:
        return weight_files.is_selected_rows(file)


def _explain_folder(tree: Tree) -> HubDescError | None:
    names = tree.names()
    if tree.size("module.py") is not None:
        return code_module()
    if "data.pkl" in names or {"pickle", "storages", "tensors"} <= set(names):
        return UnsupportedError(
            "these are the parts of a PyTorch file that was unpacked, or the tar format of PyTorch 0.1",
            features=[PYTORCH],
            hint="Give the file itself. If it is a tar archive, load and save it again with PyTorch.",
        )
    for name, head in _heads(tree).items():
        if (head and explain_file(head)) or is_selected_rows(tree, name):
            error = _explain_unread(tree, name)
            error.file = tree.name_of(name)
            return error
    return None


def _heads(tree: Tree) -> dict[str, bytes]:
    files = [name for name in tree.names() if not name.endswith(("/", *_PAGES))][:_MOST_LOOKED_AT]
    return {name: tree.head(name, archives.HEAD) for name in files}


def hint_for_folder(tree: Tree) -> str | None:
    """Some files are opened, or explained, only when they are named."""
    if tree.not_found_note and not tree.names():
        return "A web server lists no files. If a model is there, name its file in the URL."
    heads = _heads(tree)
    near = [n for n, head in heads.items() if archives.kind_of(head) or kind_of(head) in (PICKLE, PYTORCH)]
    start = "Unpack this archive, and give" if tree.is_archive else "Give"
    shown = ", ".join(near[:_MOST_NAMED])
    return f"{start} the path of one of the pickles or archives in it: {shown}" if near else None


def _not_read(kind: str) -> HubDescError:
    problem = f"this file is in the format of {kind}, which hubdesc does not read"
    return UnsupportedError(problem, features=[kind], hint=_NOT_READ[kind])


def code_module() -> HubDescError:
    return UnsupportedError(
        "this is a code-based PaddleHub module without an export or weights in its folder: "
        "its module.py is a program, which hubdesc never runs",
        features=["module.py"],
        hint="Build its model with PaddleHub, if you trust it, and store that with hubdesc.save.",
    )
