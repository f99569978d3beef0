"""A server on loopback that stands in for the hosts of the pinned downloads."""

import contextlib
import functools
import hashlib
import http.server
import threading

from boid_jax.data import download


@contextlib.contextmanager
def pinned_downloads(folder, monkeypatch, **data_sets):
    """Serve and pin each data set's files, given as texts by name, with a cache of their own.

    No other data set has a download meanwhile. This yields the names that have been requested.
    """
    site, lists = folder / "site", folder / "lists"
    site.mkdir()
    lists.mkdir()
    monkeypatch.setenv("BOID_JAX_CACHE", str(folder / "cache"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(download, "LISTS", lists)
    requested = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requested.append(self.path.removeprefix("/"))

    handler = functools.partial(Handler, directory=site)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        for data_set, texts in data_sets.items():
            lines = []
            for name, text in texts.items():
                content = text.encode()
                (site / name).write_bytes(content)
                url = f"http://127.0.0.1:{server.server_port}/{name}"
                checksum = hashlib.sha256(content).hexdigest()
                lines.append(f"{url}\t{len(content)}\t{checksum}\t{name}\n")
            (lists / f"{data_set}.tsv").write_text("".join(lines))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield requested
        finally:
            server.shutdown()
