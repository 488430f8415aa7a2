"""S3, GCS and the Hugging Face Hub through their real clients, against one mock on loopback."""

import gzip
import hashlib
import io
import json
import socket
import time
from urllib.parse import parse_qs, quote, unquote

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from servers import Handler, etag, serving
from support import debug_mode, values
from textfiles import rows_and_fault

import streamlib as ds

ROOTS = {"s3": "s3://bucket", "gs": "gs://bucket", "hf": "hf://datasets/owner/name"}
TEXT = b"".join(b"line %d\n" % number for number in range(200_000))


def generation(data):
    return etag(data).strip('"')


def sha256(data):
    return hashlib.sha256(data).hexdigest()


class Clouds(Handler):
    """Each store holds the server's `files`. A request is noted as a download, or as a call to the store's API."""

    def do_HEAD(self):
        self.server.calls.append(self.path)
        data = self.server.files.get(unquote(self.path).removeprefix("/bucket/"))
        self.answer(
            *(404, {"Content-Length": 0}) if data is None else (200, {"Content-Length": len(data), "ETag": etag(data)})
        )

    def do_GET(self):
        path, _, query = self.path.partition("?")
        path, query = unquote(path), {name: value for name, (value,) in parse_qs(query).items()}
        files = self.server.files
        if path.startswith("/download/storage/v1/b/bucket/o/"):
            self.gcs_download(path.partition("/o/")[2], query)
        elif path.startswith("/datasets/owner/name/resolve/main/"):
            name = path.partition("/main/")[2]
            linked = {"X-Linked-ETag": f'"{sha256(files[name])}"', "Location": f"/cdn/{quote(name)}"}
            self.answer(302, linked | {"Content-Length": 0})
        elif path.startswith(("/cdn/", "/bucket/")) and "list-type" not in query:
            self.server.requests.append((self.path, self.headers))
            self.send_file(files.get(path.split("/", 2)[2]))
        else:
            self.server.calls.append(self.path)
            self.api(path, query)

    def api(self, path, query):
        files = self.server.files
        after = query.get("start-after", "")
        listed = {
            name: files[name] for name in sorted(files) if name.startswith(query.get("prefix", "")) and name > after
        }
        if "list-type" in query:
            item = "<Contents><Key>{}</Key><Size>{}</Size><ETag>{}</ETag></Contents>"
            items = "".join(item.format(name, len(data), etag(data)) for name, data in listed.items())
            self.reply(f"<ListBucketResult><KeyCount>{len(listed)}</KeyCount>{items}</ListBucketResult>")
        elif path == "/storage/v1/b/bucket/o":
            self.reply(json.dumps({"kind": "storage#objects", "items": list(map(self.gcs_object, listed))}))
        elif (name := path.removeprefix("/storage/v1/b/bucket/o/")) in files:
            self.reply(json.dumps(self.gcs_object(name)))
        elif path in ("/storage/v1/b/bucket", "/api/datasets/owner/name"):
            self.reply('{"id": "owner/name", "name": "bucket"}')
        elif path.rstrip("/") == "/api/datasets/owner/name/tree/main":
            self.reply(json.dumps([self.hub_file(name, data) for name, data in listed.items()]))
        else:
            self.reply("{}", 404)

    def hub_file(self, name, data):
        lfs = {"oid": sha256(data), "size": len(data), "pointerSize": 130}
        return {"type": "file", "path": name, "size": len(data), "oid": generation(data), "lfs": lfs}

    def gcs_object(self, name):
        data = self.server.files[name]
        found = {"name": name, "size": str(len(data)), "etag": etag(data), "generation": generation(data)}
        return found | {"contentEncoding": "gzip"} if name in self.server.gzipped else found

    def gcs_download(self, name, query):
        self.server.requests.append((self.path, self.headers))
        data = self.server.files.get(name)
        if data is not None and query.get("generation", generation(data)) != generation(data):
            data = None
        if name in self.server.gzipped and self.server.unpacks:
            return self.send_file(gzip.decompress(data))
        self.send_file(data, {"Content-Encoding": "gzip"} if name in self.server.gzipped else {})

    def reply(self, text, status=200):
        self.answer(status, {"Content-Length": len(text.encode())})
        self.wfile.write(text.encode())


@pytest.fixture
def cloud(monkeypatch, tmp_path):
    """With dummy keys and no look-up of metadata. Asking for the address of any other host fails the test."""
    resolve, others = socket.getaddrinfo, []

    def loopback_only(host, *arguments, **options):
        if host != "127.0.0.1":
            others.append(host)
            raise OSError(f"a client has asked for {host}")
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    for name, value in {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": tmp_path / "none",
        "AWS_SHARED_CREDENTIALS_FILE": tmp_path / "none",
        "NO_GCE_CHECK": "true",
        "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",  # which would ask Google's gRPC service for the bucket's kind
        "HF_HOME": tmp_path / "hub",
        "HF_HUB_DISABLE_TELEMETRY": "1",
    }.items():
        monkeypatch.setenv(name, str(value))
    with serving(monkeypatch, Clouds) as server:
        server.calls, server.gzipped = [], set()
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        # The client reads its variables once, and another test may have imported it already.
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
        for protocol, options in {
            "s3": {"endpoint_url": server.url, "key": "dummy", "secret": "dummy"},
            "gs": {"endpoint_url": server.url, "token": "anon", "project": "dummy"},
            "hf": {"endpoint": server.url, "token": "hf_dummy"},
        }.items():
            monkeypatch.setitem(fsspec.config.conf, protocol, options)
        yield server
    assert others == []


@pytest.fixture(params=ROOTS)
def root(request):
    return ROOTS[request.param]


def text(url):
    return ds.TextFileDataset(url, shuffle=False)


@pytest.mark.parametrize(("unpacks", "ranges"), [(True, True), (True, False), (False, True)])
def test_a_gcs_object_with_content_encoding_gzip_gives_all_rows(cloud, unpacks, ranges):
    cloud.unpacks = unpacks
    lines = [sha256(b"%d" % number)[:16] for number in range(200_000)]  # too many for one request
    cloud.files["a.txt"], cloud.gzipped, cloud.ranges = gzip.compress("\n".join(lines).encode(), 1), {"a.txt"}, ranges
    assert np.ravel(values(text("gs://bucket/a.txt").batch(1000))).tolist() == lines
    assert len(ds.TextFileDataset("gs://bucket/*.txt", num_shards=2, shard_id=1)) == 200_000 // 2


def test_a_reply_longer_than_its_range_is_never_taken(cloud, root):
    cloud.files["a.txt"], cloud.ranges = TEXT, False
    found, message = rows_and_fault(text(f"{root}/a.txt"))
    assert found == [] and "a.txt" in message and "for a range of" in message


@pytest.mark.parametrize("pattern", ["*.txt", "{00..39}.txt"])
def test_one_listing_serves_every_file_and_epoch(cloud, root, pattern):
    cloud.files |= {f"{number:02}.txt": b"%d\n" % number for number in range(40)}
    dataset = text(f"{root}/{pattern}")
    assert len(cloud.calls) <= 3, cloud.calls
    cloud.calls.clear()
    assert values(dataset.repeat(2)) == list(map(str, range(40))) * 2
    assert cloud.calls == [] and len(cloud.requests) == 80


@pytest.mark.parametrize("content", [b"new\n", b"", b"longer\n"])
def test_a_file_that_changes_after_the_listing(cloud, root, content):
    cloud.files["a.txt"] = b"old\n"
    dataset = text(f"{root}/*.txt")
    cloud.files["a.txt"] = content
    assert "has changed on the server" in rows_and_fault(dataset)[1]
    cloud.files["b.txt"] = b"b\n"
    assert values(text(f"{root}/*.txt")) == [*content.decode().split(), "b"]


def test_a_403_fails_at_once(cloud, root):
    cloud.files["a.txt"] = b"a\n"
    dataset = text(f"{root}/a.txt")
    cloud.statuses = [403] * 9
    assert "a.txt" in rows_and_fault(dataset)[1]
    assert len(cloud.requests) == 1


@pytest.mark.parametrize("header", [{"retry-after": 20}, {"RateLimit": '"resolvers";r=0;t=20'}])
def test_the_hubs_429_is_waited_out(cloud, monkeypatch, header):
    cloud.files["a.txt"] = b"a\n"
    dataset = text(f"{ROOTS['hf']}/a.txt")
    cloud.statuses, cloud.refusal_headers = [429], header
    monkeypatch.setattr(time, "sleep", (waits := []).append)
    with debug_mode():
        assert values(dataset) == ["a"]
    assert waits == [20]


@pytest.mark.parametrize("name", ["a[1].txt", "a{1,2}.txt"])
def test_a_key_with_brackets_named_in_full(cloud, root, name):
    cloud.files |= {name: b"named\n", "b1.txt": b"matched\n"}
    assert values(text([f"{root}/{name}", f"{root}/b[1].txt"])) == ["named", "matched"]


@pytest.mark.parametrize("wanted", [None, ["3", "4", "20"]])
def test_remote_parquet_fetches_little_more_than_its_columns(cloud, root, wanted):
    columns = {str(name): np.random.default_rng(name).random(24_000) for name in range(40)}
    pq.write_table(pa.table(columns), file := io.BytesIO(), row_group_size=6000)
    cloud.files["a.parquet"] = file.getvalue()
    dataset = ds.ParquetDataset(f"{root}/a.parquet", wanted, shuffle=False)
    assert values(dataset.batch(24_000)) == [columns[(wanted or ["0"])[0]].tolist()]
    assert sum(cloud.sent) <= 1.1 * len(file.getvalue()) * len(wanted or columns) / 40
    assert len(cloud.requests) <= 2 + 4 * (2 if wanted else 1)


def test_a_second_epoch_fetches_nothing_with_a_download_cache(cloud, root, tmp_path):
    ds.config.set_download_cache(tmp_path / "cache", 1 << 30)
    cloud.files["a.txt"] = TEXT
    first = values((dataset := text(f"{root}/a.txt")).batch(1000))
    assert sum(cloud.sent) == len(TEXT)
    cloud.requests.clear()
    assert values(dataset.batch(1000)) == first and cloud.requests == []
