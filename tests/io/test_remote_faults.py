"""Caches over URLs, redirects, busy servers, and what remote Parquet downloads."""

import io
import itertools
import json
import threading
import time
from email.utils import formatdate

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from servers import serving
from support import debug_mode, values
from textfiles import rows_and_fault

import streamlib as ds


@pytest.fixture
def server(monkeypatch):
    with serving(monkeypatch) as server:
        yield server


def text(url):
    return ds.TextFileDataset(url, shuffle=False)


@pytest.mark.parametrize("framing", ["length", "chunks"])
def test_a_reply_longer_than_its_range_is_never_taken(server, framing):
    dataset = text(server.put("a", b"line\n" * 400_000))
    server.excess, server.framing = 7, framing
    assert "more bytes than the range" in rows_and_fault(dataset)[1]


@pytest.mark.parametrize("name", ["split", "token"])
def test_a_cache_never_serves_the_rows_of_a_url_with_another_query(server, tmp_path, name):
    server.ranges, server.framing, server.tags = False, "chunks", False
    for split in "train", "validation":
        url = server.put(f"export?{name}={split}", split.encode())
        assert values(text(url).cache(tmp_path)) == [split]


@pytest.mark.parametrize("query", ["sig=hush{0}&se={0}", "X-Amz-Date={0}&X-Amz-Signature=hush{0}", "token=hush{0}"])
def test_a_cache_outlives_a_signature_and_holds_none(server, tmp_path, query):
    url = server.put("export", b"a\n")
    assert values(text(f"{url}?split=train&{query.format(1)}").cache(tmp_path)) == ["a"]
    renewed = text(f"{url}?split=train&{query.format(2)}").cache(tmp_path)
    server.requests.clear()
    with renewed.create_tuple_iterator(num_epochs=1) as iterator:
        assert len(list(iterator)) == 1 and server.requests == []
        assert "hush" not in json.dumps(iterator.state_dict())
    (file,) = tmp_path.iterdir()
    assert b"hush" not in file.read_bytes()


@pytest.mark.parametrize(
    ("query", "sized", "tagged", "adopted"),
    [
        ("", True, False, True),
        ("?sig=1", False, True, True),
        ("?split=train", True, True, True),
        ("?split=train", True, False, False),
        ("", False, False, False),
    ],
)
def test_a_released_cache_is_adopted_unless_it_may_be_another_urls(
    server, tmp_path, monkeypatch, query, sized, tagged, adopted
):
    server.ranges, server.framing, server.tags = sized, "chunks", tagged
    url = server.put("export", b"a\n") + query
    values(text(url).cache(tmp_path))
    (file,) = tmp_path.iterdir()
    released = file.rename(file.with_stem("0" * 32))
    monkeypatch.setattr("streamlib._graph.migration.cache_key", lambda *given: released.stem)  # it holds the port
    assert values(text(url).cache(tmp_path)) == ["a"]
    assert released.exists() != adopted


@pytest.mark.parametrize("host", [True, False])
@pytest.mark.parametrize(
    ("target", "sent"), [("b%2Fc%7E?name=%27a%27&sig=x%2Fy", None), ("b c?d=e f", "b%20c?d=e%20f")]
)
def test_a_redirect_to_a_signed_url_is_sent_as_given(server, host, target, sent):
    server.put(sent or target, b"a\n")
    server.redirects["/a"] = f"{server.url * host}/{target}"
    assert values(text(f"{server.url}/a")) == ["a"]


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_waited_out(server, monkeypatch, status, as_date):
    dataset = text(server.put("a", b"a\n"))
    server.statuses = [status]
    server.refusal_headers = {"Retry-After": formatdate(time.time() + 200, usegmt=True) if as_date else 200}
    monkeypatch.setattr(time, "sleep", (waits := []).append)
    with debug_mode():
        assert values(dataset) == ["a"]
        assert waits == [pytest.approx(200, abs=60 * as_date)]
        server.statuses, server.refusal_headers = [status], {"Retry-After": 86400}
        assert "asks to wait 86,400 s" in rows_and_fault(dataset)[1]


def test_a_name_with_brackets_on_a_web_server(server):
    server.files |= {"a[1].txt": b"named\n"}
    assert values(text(f"{server.url}/a[1].txt")) == ["named"]


def parquet(columns, rows, **options):
    table = pa.table({str(name): np.random.default_rng(name).random(rows) for name in range(columns)})
    pq.write_table(table, file := io.BytesIO(), **options)
    return table, file.getvalue()


@pytest.mark.slow_except("wanted1-2-blocks")
@pytest.mark.parametrize("shuffle", [False, ds.Shuffle.BLOCKS])
@pytest.mark.parametrize(("wanted", "runs"), [(None, 1), (["3", "4", "20"], 2)])
def test_remote_parquet_fetches_its_columns_once_in_merged_ranges(server, tmp_path, wanted, runs, shuffle):
    ds.config.set_seed(1)
    _, content = parquet(40, 24_000, row_group_size=6000, use_dictionary=False)
    (tmp_path / "a").write_bytes(content)
    far, near = (ds.ParquetDataset(at, wanted, shuffle=shuffle) for at in (server.put("a", content), tmp_path / "a"))
    assert values(far.batch(1000)) == values(near.batch(1000))
    assert sum(server.sent) <= 1.1 * len(content) * (len(wanted) / 40 if wanted else 1)
    assert len(server.requests) <= 3 + 4 * runs


def test_neighbouring_row_groups_come_in_one_request(server):
    table, content = parquet(1, 12 * 140_000, row_group_size=140_000, use_dictionary=False)
    dataset = ds.ParquetDataset(server.put("a", content), shuffle=False)
    server.requests.clear()
    ds.config.set_debug_mode(True)
    assert np.array_equal(values(dataset.batch(len(table)))[0], table["0"])
    assert len(server.requests) == 2  # seven of them fit a block


def test_remote_parquet_row_groups_too_large_to_hold_are_fetched_once(server):
    table, content = parquet(3, 400_000)
    dataset = ds.ParquetDataset(server.put("a", content), shuffle=ds.Shuffle.BLOCKS)
    assert np.array_equal(np.sort(values(dataset.batch(400_000))[0]), np.sort(table["0"]))
    assert sum(server.sent) <= 1.01 * len(content) and max(server.sent) <= 2 << 20


@pytest.mark.slow
def test_remote_parquet_waits_for_several_row_groups_at_once(server):
    dataset = ds.ParquetDataset(server.put("a", parquet(1, 8 << 17, row_group_size=1 << 17)[1]), shuffle=False)
    four, order = threading.Barrier(4, timeout=30), itertools.count()
    server.cut = lambda start: (next(order) < 4 and four.wait(), 1 << 60)[1]  # the first answers wait for each other
    assert len(values(dataset.batch(1 << 17))) == 8 and not four.broken


def test_a_403_in_a_parquet_file_fails_at_once(server):
    dataset = ds.ParquetDataset(server.put("a", parquet(1, 10)[1]), shuffle=False)
    server.requests.clear()
    server.statuses = [403] * 9
    assert "403 Forbidden" in rows_and_fault(dataset)[1] and len(server.requests) == 1


def test_a_parquet_footer_that_says_0_rows_over_row_groups_that_have_some(tmp_path):
    table, content = parquet(1, 50, row_group_size=20)
    total = b"\x16\x64\x19\x3c"  # in Thrift: the next field is 50, and the one after it a list of three structs
    assert content.count(total) == 1
    (path := tmp_path / "a.parquet").write_bytes(content.replace(total, b"\x16\x00\x19\x3c"))
    assert pq.read_metadata(path).num_rows == 0
    assert values(ds.ParquetDataset(path, shuffle=False)) == table["0"].to_pylist()
