"""A fake of Cloud Storage's JSON API on loopback, for the real gcsfs to talk to."""

import base64
import hashlib
import http.server
import json
import threading
import types
import urllib.parse
import uuid

import fsspec
import pytest
from etils import epath

NAME = "store"
_MESSAGES = {
    401: "Anonymous caller has no access to this object",
    403: "someone@example.com has no access to this object",
    404: "No such object",
    429: "Too many requests",
    503: "The service is unavailable",
}


class Bucket(http.server.ThreadingHTTPServer):
    """`gs://store`, whose objects are the files below `folder`.

    Attributes:
        fault: Given a request's method and its decoded address, returns a status to fail with.
        placeholders: Whether each folder has an empty object, as the web console gives it.
    """

    request_queue_size = 64

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.address = folder, f"http://127.0.0.1:{self.server_port}"
        self.fault, self.placeholders = lambda method, address: None, False
        self.uploads, self.lock = {}, threading.Lock()
        folder.mkdir(parents=True, exist_ok=True)

    def handle_error(self, request, client_address):
        """gcsfs hangs up on a request whose answer it no longer needs."""

    def describe(self, name):
        stat = (self.folder / name).stat()
        return {
            "kind": "storage#object",
            "bucket": NAME,
            "name": name,
            "size": str(0 if name.endswith("/") else stat.st_size),
            "generation": str(stat.st_mtime_ns),
        }

    def holds(self, name, generation):
        """An object that has been overwritten is gone, under its former generation."""
        if not (self.folder / name).is_file():
            return False
        return generation in (None, self.describe(name)["generation"])

    def listing(self, prefix, delimiter):
        paths = {path.relative_to(self.folder).as_posix(): path for path in self.folder.rglob("*")}
        names = [name for name, path in paths.items() if path.is_file()]
        if self.placeholders:
            names += [f"{name}/" for name, path in paths.items() if path.is_dir()]
        items, prefixes = [], set()
        for name in sorted(name for name in names if name.startswith(prefix)):
            rest = name.removeprefix(prefix)
            if delimiter and delimiter in rest:
                prefixes.add(prefix + rest.partition(delimiter)[0] + delimiter)
            else:
                items.append(self.describe(name))
        return {"kind": "storage#objects", "items": items, "prefixes": sorted(prefixes)}


class _Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def respond(self):
        url = urllib.parse.urlsplit(self.path)
        query = dict(urllib.parse.parse_qsl(url.query))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        parts = [urllib.parse.unquote(part) for part in url.path.split("/")[1:]]
        if status := self.server.fault(self.command, urllib.parse.unquote(self.path)):
            return self.fail(status)
        with self.server.lock:
            self.route(parts, query, body)

    do_GET = do_POST = do_PUT = do_DELETE = respond

    def route(self, parts, query, body):
        bucket = self.server
        if parts[0] == "session":
            return self.upload(parts[1], body)
        bucket_name, *rest = parts[parts.index("b") + 1 :]
        if bucket_name != NAME:
            return self.fail(404)
        match parts[0], self.command, rest:
            case "upload", "POST", ["o"]:
                session = uuid.uuid4().hex
                bucket.uploads[session] = query["name"], bytearray()
                self.send(200, {}, Location=f"{bucket.address}/session/{session}")
            case _, "GET", []:
                self.send(200, {"kind": "storage#bucket", "name": NAME})
            case _, "GET", ["o"]:
                self.send(200, bucket.listing(query.get("prefix", ""), query.get("delimiter")))
            case _, _, ["o", name, *_] if not bucket.holds(name, query.get("generation")):
                self.fail(404)
            case "download", "GET", ["o", name]:
                self.download((bucket.folder / name).read_bytes())
            case _, "GET", ["o", name]:
                self.send(200, bucket.describe(name))
            case _, "POST", ["o", name, "moveTo", "o", target]:
                (bucket.folder / target).parent.mkdir(parents=True, exist_ok=True)
                (bucket.folder / name).replace(bucket.folder / target)
                self.send(200, bucket.describe(target))
            case _, "DELETE", ["o", name]:
                self.delete(bucket.folder / name)
            case _:
                self.fail(400)

    def upload(self, session, body):
        """An object appears only once its last piece has come."""
        name, content = self.server.uploads[session]
        content += body
        if self.headers["Content-Range"].endswith("/*"):
            return self.send(308, b"", Range=f"bytes=0-{len(content) - 1}")
        path = self.server.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        checksum = base64.b64encode(hashlib.md5(content).digest()).decode()
        self.send(200, self.server.describe(name) | {"md5Hash": checksum})

    def download(self, content):
        if "Range" not in self.headers:
            return self.send(200, content)
        first, last = self.headers["Range"].removeprefix("bytes=").split("-")
        self.send(206, content[int(first) : int(last) + 1 if last else None])

    def delete(self, path):
        path.unlink()
        for folder in path.parents:
            if folder == self.server.folder or any(folder.iterdir()):
                break
            folder.rmdir()
        self.send(204, b"")

    def fail(self, status):
        if status not in _MESSAGES:  # A gateway's error is no JSON.
            return self.send(status, b"<html>Error</html>")
        self.send(status, {"error": {"code": status, "message": _MESSAGES[status]}})

    def send(self, status, content, **headers):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for key, value in (headers | {"Content-Length": len(data)}).items():
            self.send_header(key, str(value))
        self.end_headers()
        self.wfile.write(data)


def forget_client():
    """Make the next use of `gs://` start as a new process would, with no listing in memory."""
    epath.backend.fsspec_backend._get_filesystem.cache_clear()
    fsspec.get_filesystem_class("gs").clear_instance_cache()


async def _no_wait(seconds):
    pass


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    """Serves `gs://store` to this process and those that it starts, from `tmp_path/store`."""
    # Even with a token, gcsfs would ask a metadata server which cloud it runs in.
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    monkeypatch.setenv("GCSFS_NO_TELEMETRY", "true")
    monkeypatch.setenv("EPATH_USE_TF", "false")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    pytest.importorskip("gcsfs")
    monkeypatch.setattr("gcsfs.retry.asyncio", types.SimpleNamespace(sleep=_no_wait))
    with Bucket(tmp_path / NAME) as server:
        options = {"token": "anon", "endpoint_url": server.address}
        monkeypatch.setenv("FSSPEC_GCS", json.dumps(options))
        monkeypatch.setitem(fsspec.config.conf, "gcs", options)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        forget_client()
        yield server
        forget_client()
        server.shutdown()
