"""Which of the files around a model belong to it. Writing publishes these, so anything doubtful stays."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Collection, Iterator

from hubdesc.descriptor.manifest import is_inner_path
from hubdesc.errors import HubDescError
from hubdesc.store.trees import Tree

_KINDS = re.compile(
    r"""
      ( (model|tokenizer|generation|(pre|post|image_|video_)?process(or|ing)?|feature_extractor|adapter|lora
        |prefix|quant(ize|ization)?|infer(ence)?|deploy|export|sentence_bert)[_-] )?
      (config|cfg|configuration) \.(json|ya?ml)
    | (inference|deploy|model|pipeline) \.ya?ml
    | (.*[_.-])? (vocab|vocabs|vocabulary) ([_.-].*)? \.(txt|json|model|bpe) | vocab
    | (.*[_.-])? (dict|dictionary|charset) ([_.-].*)? \.txt | ppocr_keys.*\.txt | .*\.(dic|dict|vocab)
    | (tokenizer|special_tokens_map|added_tokens|chat_template)\.(json|jinja) | (merges|bpe_codes)\.txt
    | (stop_?words|phone_id_map|tone_id_map)\.txt
    | (.*[_.-])? (tokenizer|spiece|sentencepiece|spm|bpe) ([_.-].*)? \.model | .*\.(spm|tiktoken)
    | (readme|licen[cs]e|copying|notice|model_?card) ( ([_-][^.]*)? | ([_.-].*)? \.(md|txt|rst) )
    """,
    re.VERBOSE,
)
_LABELS = re.compile(
    r"""
      (.*[_.-])? (labels?|label_?(list|map|names)|classes|class_?(list|map|names|index)|id2label|label2id
                 |synset(_words)?) \.(txt|json|ya?ml|pbtxt)
    | labels?[_-].*\.txt | .*\.(names|labels)
    """,
    re.VERBOSE,
)
# A word in a path that tells of secrets, of a data set, or of other software.
_STRANGE = re.compile(
    r"(?<![a-z])(secrets?|private|credentials?|passw(or)?ds?|train|val|valid|test|eval|datasets?|logs?"
    r"|wandb|mlruns|v?env|node_modules|site-packages|third_party)(?![a-z])"
)
# A model that is named by its file may lie among anything, as in a folder of downloads.
_USUAL_FOLDERS = ("assets/", "conf/", "dict/", "tokenizer/", "vocab/")
_OF_A_MODEL = (
    ".pdparams",
    ".pdiparams",
    ".safetensors",
    ".onnx",
    "__model__",
    "hubdesc.pb",
    "module_desc.pb",
)
_DEEPEST, _MOST_FOLDERS = 2, 100


def belongs(name: str) -> bool:
    """By its name, with the folders between it and the model. Labels under data/ are a data set's."""
    *folders, file = name.lower().split("/")
    is_kind = _KINDS.fullmatch(file) or (_LABELS.fullmatch(file) and "data" not in folders)
    return bool(is_kind) and not _STRANGE.search(name.lower())


def files_around(home: Tree, folder: str, own: Collection[str]) -> Iterator[tuple[str, str]]:
    """The name and the path of each file that is not `own`, from the model's folder outwards.

    A name starts at the nearest folder that holds both the file and the model. A folder that is not
    searched is given itself, with a "/" at its end.
    """
    own_folders = {f"{path.rsplit('/', up)[0]}/" for path in own for up in range(1, path.count("/") + 1)}
    starts = [f"{folder.rsplit('/', up)[0]}/" for up in range(folder.count("/") + 1) if folder] + [""]
    queue = [(start, "") for start in starts]
    for count, (start, inner) in enumerate(queue):
        here = start + inner
        is_other = bool(inner) and here not in own_folders
        if is_other and home.entry and inner not in _USUAL_FOLDERS:
            continue
        is_closed = is_other and (count > _MOST_FOLDERS or inner.count("/") > _DEEPEST)
        names = None if is_closed or _STRANGE.search(inner.lower()) else _names_in(home, here)
        if names is None or (is_other and any(name.lower().endswith(_OF_A_MODEL) for name in names)):
            yield inner, here
            continue
        for name in names:
            path = here + name
            if name.startswith(".") or path in own or path in starts or not is_inner_path(path.rstrip("/")):
                continue
            if name.endswith("/"):
                queue.append((start, inner + name))
            else:
                yield inner + name, path


def _names_in(home: Tree, folder: str) -> list[str] | None:
    try:
        if not folder:
            return home.names()
        return None if home.leads_out(folder) else home.below(posixpath.dirname(folder)).names()
    except HubDescError:  # another user's
        return None
