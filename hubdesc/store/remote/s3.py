"""Amazon S3 and the servers that speak its protocol, where a write can be conditional."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from hubdesc.descriptor.manifest import FileEntry
from hubdesc.errors import NotFoundError, StorageError
from hubdesc.store import progress
from hubdesc.store.files import digest_of
from hubdesc.store.remote.files import RemoteFiles
from hubdesc.store.remote.transfers import Forbidden, Reply
from hubdesc.store.stores import Guard, Overtaken, Store

PART_BYTES = 32 * 2**20
_PIECE = 2**18  # the client reads about twice this much ahead, and loses that when a reply is cut
_MOST_PARTS = 10_000
_LARGEST_COPY = 5 * 10**9
_DIGEST = "blake3"  # in an object's metadata, which goes when anything else writes the object
_CONDITION_FAILED = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey", "NoSuchUpload", "412")


class S3Files(RemoteFiles):
    def _call(self, method: str, path: str, **arguments: Any) -> Any:
        store, place = self._at(path)
        bucket, key, version = store.split_path(place)
        try:
            return store.call_s3(
                method, {"VersionId": version} if version else {}, Bucket=bucket, Key=key, **arguments
            )
        except FileNotFoundError as error:
            if _code(error) != "NoSuchBucket":
                raise
        raise NotFoundError(f"there is no bucket {bucket!r}", hint="Check its name, or create it first.")

    @contextlib.contextmanager
    def _get(self, path: str, start: int, end: int | None, version: str | None) -> Iterator[Reply]:
        from fsspec.asyn import sync

        store, place = self._at(path)
        if not store.split_path(place)[1]:
            raise FileNotFoundError(place)
        part = {"Range": f"bytes={start}-{'' if end is None else end - 1}"} if start or end else {}
        try:
            reply = self._call("get_object", path, **part, **({"IfMatch": version} if version else {}))
        except OSError as error:
            if _code(error) not in ("PreconditionFailed", "InvalidRange"):
                raise
            reply = self._call("get_object", path)

        def read() -> bytes:
            try:
                return bytes(sync(store.loop, reply["Body"].read, _PIECE))
            except Exception as error:  # the client tries a request again, but not the reading of its reply
                raise ConnectionError(error) from error

        sent = reply.get("ContentRange")
        size = int(sent.rpartition("/")[2]) if sent else reply.get("ContentLength")
        try:
            yield Reply(iter(read, b""), start if sent else 0, size, reply.get("ETag"), is_part=bool(sent))
        finally:
            store.loop.call_soon_threadsafe(reply["Body"].close)

    def _head(self, path: str) -> dict[str, Any]:
        try:
            return dict(self.attempt(path, lambda: self._call("head_object", path)))
        except NotFoundError:
            return {}

    def version(self, path: str) -> str | None:
        return self._head(path).get("ETag")

    def holds(self, entry: FileEntry, index: str) -> bool:
        return self._has(entry.path, entry.digest)

    def _has(self, path: str, digest: bytes) -> bool:
        metadata = {name.lower(): value for name, value in self._head(path).get("Metadata", {}).items()}
        return metadata.get(_DIGEST) == digest.hex()

    def copy_from(self, other: Store, entry: FileEntry) -> bool:
        if not isinstance(other, S3Files) or entry.size > _LARGEST_COPY or not other.holds(entry, ""):
            return False

        def copy() -> None:
            store, place = other._at(entry.path)
            bucket, key, _ = store.split_path(place)
            self._call("copy_object", entry.path, CopySource={"Bucket": bucket, "Key": key})

        with contextlib.suppress(StorageError):  # uploading may still work
            self.attempt(entry.path, copy)
        return self.holds(entry, "")

    def put(self, source: Path, path: str, *, digest: bytes = b"", guard: Guard | None = None) -> None:
        with progress.watched_by(None):
            digest = digest or digest_of(source)
        store, _ = self.attempt(path, lambda: self._at(path))
        metadata = {**store.s3_additional_kwargs.get("Metadata", {}), _DIGEST: digest.hex()}
        with self._sending(source, path, metadata) as (method, arguments):
            self._check(path, guard)
            if guard is None:
                self.attempt(path, lambda: self._call(method, path, **arguments))
            # A request that was sent twice fails on what its first sending wrote.
            elif not self._write_if(guard.version, method, path, arguments) and not self._has(path, digest):
                raise Overtaken

    @contextlib.contextmanager
    def _sending(
        self, source: Path, path: str, metadata: dict[str, str]
    ) -> Iterator[tuple[str, dict[str, Any]]]:
        """Send all that can be sent unseen, and give the request that makes the object appear."""
        size = source.stat().st_size
        if size <= PART_BYTES:
            yield "put_object", {"Body": source.read_bytes(), "Metadata": metadata}
            progress.advance(size)
            return

        def call(method: str, **arguments: Any) -> Any:
            return self.attempt(path, lambda: self._call(method, path, **arguments))

        upload, parts = call("create_multipart_upload", Metadata=metadata)["UploadId"], list[dict[str, Any]]()
        try:
            with source.open("rb") as file:
                while piece := file.read(max(PART_BYTES, size // _MOST_PARTS + 1)):
                    sent = call("upload_part", UploadId=upload, PartNumber=len(parts) + 1, Body=piece)
                    parts.append({"PartNumber": len(parts) + 1, "ETag": sent["ETag"]})
                    progress.advance(len(piece))
            yield "complete_multipart_upload", {"UploadId": upload, "MultipartUpload": {"Parts": parts}}
        except BaseException:
            with contextlib.suppress(Exception):
                self._call("abort_multipart_upload", path, UploadId=upload)
            raise

    def _write_if(self, version: str | None, method: str, path: str, arguments: dict[str, Any]) -> bool:
        def write() -> bool:
            condition = {"IfNoneMatch": "*"} if version is None else {"IfMatch": version}
            try:
                self._call(method, path, **arguments, **condition)
            except OSError as error:
                if _code(error) in _CONDITION_FAILED:
                    return False
                if _code(error) not in ("NotImplemented", "501"):
                    raise
                self._call(method, path, **arguments)  # this server takes no conditions
            return True

        return self.attempt(path, write)

    def swap(self, path: str, old: bytes | None, new: bytes) -> bool:
        version = None if old is None else self.version(path)
        is_unchanged = old is None or self.read(path) == old
        return is_unchanged and self._write_if(version, "put_object", path, {"Body": new})

    def discard_unfinished(self, paths: Collection[str]) -> None:
        """The parts of an upload are paid for until it is aborted."""

        def abort() -> None:
            store, place = self._at("")
            bucket, key, _ = store.split_path(place)
            top = f"{key.rstrip('/')}/" if key else ""
            for upload in store.call_s3("list_multipart_uploads", Bucket=bucket, Prefix=top).get(
                "Uploads", []
            ):
                if (path := upload["Key"].removeprefix(top)) in paths:
                    self._call("abort_multipart_upload", path, UploadId=upload["UploadId"])

        with contextlib.suppress(Forbidden, NotFoundError):  # a writer need not have the right to list them
            self.attempt("", abort)


def _code(error: BaseException) -> object:
    """s3fs turns the server's code into one of a few errors, and keeps it in the cause."""
    return getattr(error.__cause__, "response", {}).get("Error", {}).get("Code")
