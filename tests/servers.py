"""An HTTP server on loopback that counts requests and bytes, and misbehaves as it is told."""

import contextlib
import functools
import os
import re
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@functools.lru_cache(16)
def etag(data):
    return f'"{zlib.crc32(data)}"'


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        server, name = self.server, self.path[1:].partition("?")[0]
        server.requests.append((self.path, self.headers))
        if self.path in server.redirects:
            return self.answer(302, {"Location": server.redirects[self.path], "Content-Length": 0})
        index = None if name else "".join(f'<a href="{n}">' for n in server.files).encode()
        self.send_file(server.files.get(self.path[1:], server.files.get(name, index)))

    def send_file(self, data, headers=()):
        server = self.server
        status = server.statuses.pop(0) if server.statuses else 404 if data is None else 200
        if status != 200:
            return self.answer(status, {"Content-Length": 0} | server.refusal_headers)
        start, stop, headers = 0, len(data), ({"ETag": etag(data)} if server.tags else {}) | dict(headers)
        if server.ranges and (asked := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))):
            start, stop = int(asked[1]), min(int(asked[2]) + 1, stop)
            if start >= stop:
                return self.answer(416, {"Content-Range": f"bytes */{len(data)}", "Content-Length": 0})
            status, headers["Content-Range"] = 206, f"bytes {start}-{stop - 1}/{len(data)}"
            stop = min(stop + server.excess, len(data))
        server.sent.append(stop - start)
        framing = {"length": {"Content-Length": stop - start}, "chunks": {"Transfer-Encoding": "chunked"}, "close": {}}
        self.answer(status, headers | framing[server.framing])
        body = data[start : max(start, min(stop, server.cut(start)))]
        whole = len(body) == stop - start
        if server.framing == "chunks":
            body = b"%x\r\n%b\r\n" % (len(body), body) * bool(body) + b"0\r\n\r\n" * whole
        self.wfile.write(body)
        if not whole:
            server.after_cut()
        self.close_connection = not whole or server.framing == "close"

    def answer(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()


class Server(ThreadingHTTPServer):
    ranges, framing, tags = True, "length", True
    excess = 0  # bytes that it sends beyond a range
    request_queue_size = 64

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.files, self.requests, self.statuses = {}, [], []
        self.sent, self.redirects, self.refusal_headers = [], {}, {}
        self.cut = lambda start: 1 << 60  # the offset at which an answer breaks off
        self.after_cut = lambda: None
        self.url = f"http://127.0.0.1:{self.server_port}"

    def put(self, name, data):
        self.files[name] = data
        return f"{self.url}/{name}"

    def starts(self):
        return [int(re.search(r"\d+", headers["Range"])[0]) for _, headers in self.requests]


@contextlib.contextmanager
def serving(monkeypatch, handler=Handler):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with Server(handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()
