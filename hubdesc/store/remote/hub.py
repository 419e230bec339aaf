"""A repository on a Hugging Face hub. It is read at one commit, and a save is one commit, with no lock."""

from __future__ import annotations

import contextlib
import posixpath
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from hubdesc.descriptor.manifest import FileEntry
from hubdesc.errors import UnsupportedError
from hubdesc.store import progress
from hubdesc.store.remote.clients import FsspecStore
from hubdesc.store.remote.transfers import Reply, range_header, require
from hubdesc.store.remote.web import SILENCE_SECONDS
from hubdesc.store.stores import Guard, Lock, Overtaken

_TRIES = 10
_MESSAGE = "Save with hubdesc"


class HubFiles(FsspecStore):
    commits_at_once = True

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        super().__init__(url, options)
        self._heads: dict[tuple[str, ...], str] = {}  # each branch's commit when it was first looked at

    def _repository(self) -> tuple[Any, Any, dict[str, str], str]:
        """The hub's file system and its client, the arguments that name the branch, and the folder in it."""
        import fsspec
        import huggingface_hub

        require(huggingface_hub, (1, 0), "has another HTTP client")
        store, base = fsspec.core.url_to_fs(self.url, **self.options)
        try:
            at = store.resolve_path(base)
        except FileNotFoundError:
            store.invalidate_cache()  # the repository may be made later
            raise
        branch = {"repo_id": at.repo_id, "repo_type": at.repo_type, "revision": at.revision}
        client = huggingface_hub.HfApi(endpoint=store.endpoint, token=store.token)
        return store, client, branch, at.path_in_repo

    def _head(self) -> str:
        store, client, branch, _ = self._repository()
        if (key := tuple(branch.values())) not in self._heads:
            self._heads[key] = client.repo_info(**branch).sha
            store.dircache.clear()  # only now, because a hub counts requests and a commit never changes
        return self._heads[key]

    def _open_store(self) -> tuple[Any, str]:
        store, _, branch, folder = self._repository()
        kind = "" if branch["repo_type"] == "model" else f"{branch['repo_type']}s/"
        return store, f"{kind}{branch['repo_id']}@{self._head()}/{folder}".rstrip("/")

    def _facts(self, store: Any, place: str) -> dict[str, Any]:
        with _unless_folder_is_missing():
            return super()._facts(store, place)
        raise FileNotFoundError(place)

    def _listing(self, path: str) -> list[dict[str, Any]]:
        with _unless_folder_is_missing():
            return super()._listing(path)
        return []

    def is_top(self) -> bool:
        return not self.attempt("", self._repository)[3]

    @contextlib.contextmanager
    def _get(self, path: str, start: int, end: int | None, version: str | None) -> Iterator[Reply]:
        """`hf_hub_download` would fetch whole files only, of any size, and into a second cache."""
        from huggingface_hub.utils import build_hf_headers, get_session, hf_raise_for_status

        store, place = self._at(path)
        facts = self._facts(store, place)
        if facts["type"] == "directory":
            raise FileNotFoundError(place)
        headers = build_hf_headers(token=store.token) | {"Accept-Encoding": "identity"}
        headers |= range_header(start, end) if start < facts["size"] else {}
        settings = {"headers": headers, "timeout": SILENCE_SECONDS, "follow_redirects": True}
        with get_session().stream("GET", store.url(place), **settings) as reply:
            if reply.is_error:
                reply.read()
                hf_raise_for_status(reply)
            is_part = reply.status_code == 206
            yield Reply(reply.iter_bytes(), start * is_part, facts["size"], facts.get("blob_id"), is_part)

    def _passes(self, error: BaseException) -> bool:
        is_broken = any(kind.__name__ == "TransportError" for kind in type(error).__mro__)  # of any httpx
        return is_broken or super()._passes(error)

    def holds(self, entry: FileEntry, index: str) -> bool:
        return self.size_of(entry.path) == entry.size

    def _look_again(self) -> list[tuple[str, object]]:
        """Move on to the branch's last commit, and give the files that the folder then holds."""
        self._heads.clear()
        files = (entry for entry in self._listing("") if entry["type"] == "file")
        return sorted((posixpath.basename(entry["name"]), entry.get("blob_id")) for entry in files)

    @contextlib.contextmanager
    def locked(self, name: str, *, wait: bool = True) -> Iterator[Lock]:
        if not wait:
            raise UnsupportedError(
                "a hub's repository cannot be locked",
                hint="Use a folder or a bucket, and publish the result.",
            )
        self._files = self.attempt("", self._look_again)
        yield Lock()

    def put(self, source: Path, path: str, *, digest: bytes = b"", guard: Guard | None = None) -> None:
        self.commit({path: source}, ())

    def remove(self, path: str) -> None:
        self.commit({}, [path])

    def commit(self, files: Mapping[str, Path], removed: Collection[str]) -> None:
        from huggingface_hub import CommitOperationAdd, CommitOperationDelete

        present = [path for path in removed if self.size_of(path) is not None]

        def send() -> bool:
            _, client, branch, folder = self._repository()
            added = [CommitOperationAdd(posixpath.join(folder, path), files[path]) for path in files]
            deleted = [CommitOperationDelete(posixpath.join(folder, path)) for path in present]
            # The client would leave out, in silence, what the repository's own .gitignore names.
            client.preupload_lfs_files(**branch, additions=added, gitignore_content="# nothing")
            try:
                client.create_commit(
                    **branch, operations=deleted + added, commit_message=_MESSAGE, parent_commit=self._head()
                )
            except Exception as error:
                if getattr(getattr(error, "response", None), "status_code", None) not in (409, 412):
                    raise
                return False
            return True

        progress.begin("Uploading", None)
        for _ in range(_TRIES):
            if self.attempt("", send):
                return
            if self.attempt("", self._look_again) != self._files:  # a commit to another folder is no obstacle
                break
        raise Overtaken


def _unless_folder_is_missing() -> contextlib.suppress:
    """Some versions of the client say this with an error of their own."""
    from huggingface_hub.errors import EntryNotFoundError

    return contextlib.suppress(EntryNotFoundError)
