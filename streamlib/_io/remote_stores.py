"""Links to object stores. Those that are known here tell a file's version without another request for each read."""

import errno
import inspect
import re
from typing import Any
from urllib.parse import quote

from streamlib.workers import needs_extra

from .remote_links import Link, final, refusal, understood
from .urls import Url, Version

with needs_extra("remote", "Reading from a URL"):
    import fsspec
    import fsspec.asyn

_MOST_HELD = 8 << 20  # of one answer, in memory


class ObjectStore(Link):
    """Any file system but HTTP."""

    _TAGS = ("ETag", "etag", "blob_id", "mtime", "LastModified", "last_modified", "modify")
    _lists_versions = False  # whether a listing gives the same tags as a look-up

    def _connect(self) -> Any:
        return fsspec.core.url_to_fs(self.url.whole, skip_instance_cache=True)[0]

    @property
    def _path(self) -> str:
        return self.system._strip_protocol(self.url.whole)  # noqa: SLF001

    def glob(self) -> list[Url]:
        pattern = self._path.lstrip("/")  # whether the host is a part of it depends on the file system
        root = self.url.whole.removesuffix(pattern) if self.url.whole.endswith(pattern) else None
        found = []
        for path, info in sorted(self.system.glob(self._path, detail=True).items()):
            if info["type"] != "directory":
                found.append(Url(self.system.unstrip_protocol(path) if root is None else root + path.lstrip("/")))
                if self._lists_versions:
                    found[-1].version = self._version(info)
        return found

    def version(self) -> Version:
        info = self.system.info(self._path)
        if info["type"] == "directory":
            raise FileNotFoundError
        if info.get("size") is None:
            raise final("its file system gives no size, so a dropped connection would look like its end")
        return self._version(info)

    def _version(self, info: dict[str, Any]) -> Version:
        return Version(info["size"], next((str(info[key]) for key in self._TAGS if info.get(key)), ""))

    def fetch(self, start: int, stop: int) -> bytes:
        stop = min(stop, start + _MOST_HELD)
        try:
            data, same = self._get(start, stop)
        except Exception as error:
            if getattr(understood(error), "errno", None) == errno.ERANGE:  # it may have become shorter
                self._look_again()
            if not self.at_once:  # FTP and the like never connect again
                self._disconnect()
            raise
        if not same:
            self._look_again()
        if len(data) > stop - start:
            raise final(f"the server sent {len(data):,} bytes for a range of {stop - start:,}. Download the file first")
        if not data:
            raise ConnectionError(f"no data came for offset {start}")
        return data

    def _get(self, start: int, stop: int) -> tuple[bytes, bool]:
        """A range, and whether the answer shows that it is of the URL's version."""
        return self.system.cat_file(self._path, start=start, end=stop), False

    def _look_again(self) -> None:
        self.system.invalidate_cache(self._path)
        self._check(self.version())


class S3(ObjectStore):
    """Each answer has the ETag, which `cat_file` would drop."""

    _lists_versions = True

    def listed_from(self, prefix: str) -> dict[str, Version]:
        bucket, key, _ = self.system.split_path(self._path)
        options = {"Prefix": key[: key.rfind("/") + 1] + prefix, "StartAfter": key[:-1], "Delimiter": "/"}
        page = self.system.call_s3("list_objects_v2", Bucket=bucket, **options | self.system.req_kw).get("Contents", ())
        return {each["Key"].rpartition("/")[2]: self._version(each | {"size": each["Size"]}) for each in page}

    def _get(self, start: int, stop: int) -> tuple[bytes, bool]:
        return fsspec.asyn.sync(self.system.loop, self._get_object, start, stop)

    async def _get_object(self, start: int, stop: int) -> tuple[bytes, bool]:
        bucket, key, version = self.system.split_path(self._path)
        options = self.system.req_kw | ({"VersionId": version} if version else {})
        call = self.system._call_s3  # noqa: SLF001
        answer = await call("get_object", Bucket=bucket, Key=key, Range=f"bytes={start}-{stop - 1}", **options)
        try:
            return await answer["Body"].read(), answer.get("ETag") == self.url.version.tag
        finally:
            answer["Body"].close()


class Gcs(ObjectStore):
    """It asks for the generation that was listed. An object that is stored gzipped is served unpacked, and whole."""

    _lists_versions = True
    _whole: bytes | None = None

    def _version(self, info: dict[str, Any]) -> Version:
        unpacked = "gzip" in str(info.get("contentEncoding")).lower()
        return super()._version(info)._replace(unpacked=unpacked, names=(str(info.get("generation") or ""),))

    def listed_from(self, prefix: str) -> dict[str, Version]:
        bucket, key, _ = self.system.split_path(self._path)
        options = {"prefix": key[: key.rfind("/") + 1] + prefix, "startOffset": key, "delimiter": "/"}
        page = self.system.call("GET", "b/{}/o", bucket, json_out=True, **options).get("items", ())
        return {each["name"].rpartition("/")[2]: self._version(each | {"size": int(each["size"])}) for each in page}

    def fetch(self, start: int, stop: int) -> bytes:
        if not self.url.version.unpacked:
            return super().fetch(start, stop)
        if self._whole is None:
            whole = self.system.cat_file(self._path, concurrency=1)
            self._look_again()
            self._whole = whole
        return self._whole[start:stop]

    def _get(self, start: int, stop: int) -> tuple[bytes, bool]:
        generation = "".join(self.url.version.names)
        if not generation or "generation" not in inspect.signature(self.system.url).parameters:  # older gcsfs drops it
            return super()._get(start, stop)
        try:
            return self.system.cat_file(self._path, start=start, end=stop, generation=generation), True
        except FileNotFoundError:  # replaced or removed, which a look-up tells apart
            return super()._get(start, stop)


class Hub(ObjectStore):
    """Hugging Face. Its file objects read ahead and list the folder, and the Hub allows few listings."""

    _lists_versions = True
    at_once = True
    _folder = "", ""  # the last one's path and address, as the client searches the listing for each file's

    def _version(self, info: dict[str, Any]) -> Version:
        """Its names are the address of its bytes, and then the tags that an answer may have."""
        tags = info.get("blob_id"), (info.get("lfs") or {}).get("sha256"), info.get("xet_hash")
        folder, _, name = info["name"].rpartition("/")
        if folder != self._folder[0]:
            self._folder = folder, self.system.url(info["name"]).rpartition("/")[0]
        return super()._version(info)._replace(names=(f"{self._folder[1]}/{quote(name)}", *filter(None, tags)))

    def _get(self, start: int, stop: int) -> tuple[bytes, bool]:
        from huggingface_hub import constants, utils

        address, *tags = self.url.version.names or self.version().names
        asked = {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
        headers = utils.build_hf_headers(token=self.system.token) | asked
        answer = utils.get_session().get(address, headers=headers, timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT)
        if answer.status_code not in (200, 206):
            raise refusal(answer.status_code, answer.headers)
        given = [each.headers.get(key, "") for each in (*answer.history, answer) for key in ("X-Linked-ETag", "ETag")]
        return answer.content, any(re.sub(r'^W/|"', "", tag) in tags for tag in given)


STORES = {"s3fs": S3, "gcsfs": Gcs, "huggingface_hub": Hub}  # by the package of the file system
