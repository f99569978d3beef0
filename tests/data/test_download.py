"""Downloads from a server on loopback that limits its clients."""

import hashlib
import http.server
import threading
import types

import pytest

from boid_jax.data import download
from boid_jax.errors import UserError


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Serves the files a and b. It refuses b until `limited_for` seconds have been slept."""
    state = types.SimpleNamespace(limited_for=0, retry_after=None, waits=[], served=[])

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            limited = self.path == "/b" and sum(state.waits) < state.limited_for
            self.send_response(429 if limited else 200)
            if limited and state.retry_after:
                self.send_header("Retry-After", state.retry_after)
            self.end_headers()
            if not limited:
                state.served.append(self.path)
                self.wfile.write(b"text")

    monkeypatch.setenv("BOID_JAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr(download, "LISTS", tmp_path)
    monkeypatch.setattr(download, "time", types.SimpleNamespace(sleep=state.waits.append))
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        checksum, port = hashlib.sha256(b"text").hexdigest(), server.server_port
        lines = (f"http://127.0.0.1:{port}/{name}\t4\t{checksum}\t{name}\n" for name in "ab")
        (tmp_path / "made_up.tsv").write_text("".join(lines))
        yield state
        server.shutdown()


@pytest.mark.parametrize(
    ("retry_after", "waits"), [("450", [450, 450]), (None, [5, 10, 20, 40, 80, 160, 300, 300])]
)
def test_a_limit_of_a_quarter_of_an_hour_is_waited_out(site, retry_after, waits):
    site.limited_for, site.retry_after = 900, retry_after
    assert (download.download("made_up") / "b").read_text() == "text"
    assert site.waits == waits


def test_a_limit_that_lasts_says_that_the_command_resumes_and_it_does(site):
    site.limited_for = 100_000
    with pytest.raises(UserError, match="429.*1 of 2 files are here, and the same command fetches"):
        download.download("made_up")
    assert sum(site.waits) <= 3600
    site.limited_for = 0
    download.download("made_up")
    assert site.served == ["/a", "/b"]
