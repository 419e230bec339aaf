"""Amazon S3 and the servers that speak its protocol, where a write can be conditional.

Not every server honours conditions, so a commit is also the last request of an upload in parts.
Each writer first aborts such uploads, and the commit of one who has stalled and lost the lock then fails.
"""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from hubdesc.descriptor.manifest import FileEntry
from hubdesc.errors import NotFoundError, StorageError
from hubdesc.store import progress
from hubdesc.store.remote.clients import FsspecStore
from hubdesc.store.remote.transfers import Forbidden, Reply, range_header, require
from hubdesc.store.stores import Guard, Lock, Overtaken, Store

PART_BYTES = 32 * 2**20
_PIECE = 2**18  # the client reads about twice this much ahead, and loses that when a reply is cut
_MOST_PARTS = 10_000
_LARGEST_COPY = 5 * 10**9
_DIGEST = "blake3"  # in an object's metadata, which goes when anything else writes the object
_CONDITION_FAILED = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey", "NoSuchUpload", "412")
_NOT_OFFERED = ("NotImplemented", "501")


class S3Files(FsspecStore):
    def _call(self, method: str, path: str, **arguments: Any) -> Any:
        store, place = self._at(path)
        bucket, key, version = store.split_path(place)
        arguments |= {"VersionId": version} if version else {}
        try:
            # Older versions of s3fs leave requester_pays, which is in req_kw, to the caller.
            return store.call_s3(method, store.req_kw, Bucket=bucket, Key=key, **arguments)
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
        part = range_header(start, end)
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

    def locked(self, name: str, *, wait: bool = True) -> contextlib.AbstractContextManager[Lock]:
        import botocore

        # s3fs drops the arguments that botocore does not know, and says nothing.
        self.attempt("", lambda: require(botocore, (1, 35, 69), "cannot write on a condition"))
        return super().locked(name, wait=wait)

    def holds(self, entry: FileEntry, index: str) -> bool:
        metadata = {name.lower(): value for name, value in self._head(entry.path).get("Metadata", {}).items()}
        return metadata.get(_DIGEST) == entry.digest.hex()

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
        with self._sending(source, path, digest, is_commit=guard is not None) as (method, arguments):
            self._check(path, guard)
            if guard is None:
                self.attempt(path, lambda: self._call(method, path, **arguments))
            elif not self._write_if(guard.version, method, path, arguments):
                raise Overtaken

    @contextlib.contextmanager
    def _sending(
        self, source: Path, path: str, digest: bytes, *, is_commit: bool
    ) -> Iterator[tuple[str, dict[str, Any]]]:
        """Send all that can be sent unseen, and give the request that makes the object appear."""
        size, store = source.stat().st_size, self.attempt(path, self._open_store)[0]
        metadata = store.s3_additional_kwargs.get("Metadata", {}) | (
            {_DIGEST: digest.hex()} if digest else {}
        )

        def begin() -> str | None:
            with _unless_not_offered() if size <= PART_BYTES else contextlib.nullcontext():
                return str(self._call("create_multipart_upload", path, Metadata=metadata)["UploadId"])
            return None

        upload = self.attempt(path, begin) if is_commit or size > PART_BYTES else None
        if upload is None:
            yield "put_object", {"Body": source.read_bytes(), "Metadata": metadata}
            progress.advance(size)
            return

        def send(number: int, piece: bytes) -> dict[str, Any]:
            part = {"UploadId": upload, "PartNumber": number, "Body": piece}
            sent = self.attempt(path, lambda: self._call("upload_part", path, **part))
            progress.advance(len(piece))
            return {"PartNumber": number, "ETag": sent["ETag"]}

        try:
            with source.open("rb") as file:
                step = max(PART_BYTES, size // _MOST_PARTS + 1)
                parts = [send(at // step + 1, file.read(step)) for at in range(0, size or 1, step)]
            yield "complete_multipart_upload", {"UploadId": upload, "MultipartUpload": {"Parts": parts}}
        except BaseException:
            with contextlib.suppress(Exception):
                self._call("abort_multipart_upload", path, UploadId=upload)
            raise

    def _write_if(self, version: str | None, method: str, path: str, arguments: dict[str, Any]) -> bool:
        def write() -> bool:
            condition = {"IfNoneMatch": "*"} if version is None else {"IfMatch": version}
            try:
                with _unless_not_offered():
                    self._call(method, path, **arguments, **condition)
                    return True
                self._call(method, path, **arguments)  # this server takes no conditions
            except OSError as error:
                if _code(error) not in _CONDITION_FAILED:
                    raise
                return False
            return True

        return self.attempt(path, write)

    def swap(self, path: str, old: bytes | None, new: bytes) -> bool:
        version = None if old is None else self.version(path)
        is_unchanged = old is None or self.read(path) == old
        return is_unchanged and self._write_if(version, "put_object", path, {"Body": new})

    def remove(self, path: str) -> None:
        with contextlib.suppress(NotFoundError):
            self.attempt(path, lambda: self._call("delete_object", path))

    def discard_unfinished(self, paths: Collection[str]) -> None:
        """This also ends the charge for their parts. Some servers list them only by the whole key."""
        for path in paths:

            def abort(path: str = path) -> None:
                store, place = self._at(path)
                key = store.split_path(place)[1]
                with _unless_not_offered():
                    for upload in self._call("list_multipart_uploads", path, Prefix=key).get("Uploads", []):
                        if upload["Key"] == key:
                            with contextlib.suppress(FileNotFoundError):  # it has just ended
                                self._call("abort_multipart_upload", path, UploadId=upload["UploadId"])

            with contextlib.suppress(Forbidden, NotFoundError):  # a writer need not have the right to this
                self.attempt(path, abort)


@contextlib.contextmanager
def _unless_not_offered() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if _code(error) not in _NOT_OFFERED:
            raise


def _code(error: BaseException) -> object:
    """s3fs turns the server's code into one of a few errors, and keeps it in the cause."""
    return getattr(error.__cause__, "response", {}).get("Error", {}).get("Code")
