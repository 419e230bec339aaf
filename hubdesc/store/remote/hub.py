"""A repository on a Hugging Face hub. Each write there is a commit, so a save is one, with no lock."""

from __future__ import annotations

import contextlib
import posixpath
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from hubdesc.descriptor.manifest import FileEntry
from hubdesc.errors import UnsupportedError
from hubdesc.store import progress
from hubdesc.store.remote.files import RemoteFiles
from hubdesc.store.stores import Lock, Overtaken

_TRIES = 10
_MESSAGE = "Save with hubdesc"


class HubFiles(RemoteFiles):
    commits_at_once = True
    _is_up_to_date = False

    def _forget_listings(self, store: Any) -> None:
        """Once for each look, because a hub counts requests."""
        if not self._is_up_to_date:
            self._is_up_to_date = True
            store.invalidate_cache()

    def is_top(self) -> bool:
        return not self.attempt("", self._repository)[2]

    def _open_store(self) -> tuple[Any, str]:
        store, base = super()._open_store()
        return store, store.resolve_path(base).unresolve()  # as listings spell it

    def _passes(self, error: BaseException) -> bool:
        is_broken = any(kind.__name__ == "TransportError" for kind in type(error).__mro__)  # of any httpx
        return is_broken or super()._passes(error)

    def holds(self, entry: FileEntry, index: str) -> bool:
        return self.size_of(entry.path) == entry.size

    def _repository(self) -> tuple[Any, dict[str, str], str]:
        """The hub's client, the arguments that name the branch, and the folder in it."""
        from huggingface_hub import HfApi

        store, base = self._open_store()
        at = store.resolve_path(base)
        branch = {"repo_id": at.repo_id, "repo_type": at.repo_type, "revision": at.revision}
        return HfApi(endpoint=store.endpoint, token=store.token), branch, at.path_in_repo

    def _look(self) -> tuple[str | None, list[tuple[str, object]]]:
        """The branch's last commit, and what the folder holds at that commit or a later one."""
        client, branch, _ = self._repository()
        head, self._is_up_to_date = client.repo_info(**branch).sha, False
        files = (entry for entry in self._listing("") if entry["type"] == "file")
        return head, sorted((entry["name"], entry.get("blob_id")) for entry in files)

    @contextlib.contextmanager
    def locked(self, name: str, *, wait: bool = True) -> Iterator[Lock]:
        if not wait:
            raise UnsupportedError(
                "a hub's repository cannot be locked",
                hint="Use a folder or a bucket, and publish the result.",
            )
        self._head, self._files = self.attempt("", self._look)
        yield Lock()

    def commit(self, files: Mapping[str, Path], removed: Collection[str]) -> None:
        from huggingface_hub import CommitOperationAdd, CommitOperationDelete

        present = [path for path in removed if self.size_of(path) is not None]

        def send() -> bool:
            client, branch, folder = self._repository()
            added = [CommitOperationAdd(posixpath.join(folder, path), files[path]) for path in files]
            deleted = [CommitOperationDelete(posixpath.join(folder, path)) for path in present]
            # The client would leave out, in silence, what the repository's own .gitignore names.
            client.preupload_lfs_files(**branch, additions=added, gitignore_content="# nothing")
            try:
                client.create_commit(
                    **branch, operations=deleted + added, commit_message=_MESSAGE, parent_commit=self._head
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
            self._head, files_now = self.attempt("", self._look)
            if files_now != self._files:  # a commit to another folder is no obstacle
                break
        raise Overtaken
