"""What the hub's refusals become, through its real client and a server on loopback."""

import http.server
import threading

import pytest
from huggingface_hub import constants

from boid_jax.errors import UserError
from boid_jax.store import pretrained


@pytest.mark.parametrize(
    ("status", "code", "expected"),
    [
        (401, "GatedRepo", "gated. Accept its licence.*hf auth login.*The server's own words"),
        (403, "GatedRepo", "gated. Accept its licence.*The server's own words"),
        (401, "RepoNotFound", "no such file or folder, and no such model.*private"),
        (404, "RevisionNotFound", "has no revision main"),
        (404, "EntryNotFound", "has no config.json"),
        (403, "", "cannot be had.*The server's own words"),
    ],
)
def test_the_hubs_reason_reaches_the_user(tmp_path, monkeypatch, status, code, expected):
    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(status)
            self.send_header("X-Error-Code", code)
            self.send_header("X-Error-Message", "The server's own words")
            self.end_headers()

        do_GET = do_HEAD

    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        with pytest.raises(UserError, match=expected):
            pretrained.find("someone/model")
        server.shutdown()
