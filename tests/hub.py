"""A local stand-in for the Hugging Face Hub, which serves a folder as the repository me/model."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

REPOSITORY = "me/model"
COMMIT = "a" * 40


@contextmanager
def serving(folder):
    """Yields the address, for HF_ENDPOINT."""
    files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*.*")}
    tree = [
        {"type": "file", "path": name, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
        for name, data in files.items()
    ]
    about = {"id": REPOSITORY, "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            path = urlsplit(self.path).path
            if REPOSITORY not in path:
                body, error = None, "RepoNotFound"
            elif path.startswith("/api/"):
                body, error = json.dumps(tree if "/tree/" in path else about).encode(), ""
            else:
                body, error = files.get(path.split("/", 5)[5]), "EntryNotFound"
            self.send_response(404 if body is None else 200)
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header(
                *("X-Error-Code", error) if body is None else ("ETag", hashlib.sha1(body).hexdigest())
            )
            self.send_header("Content-Length", len(body or b""))
            self.end_headers()
            return body or b""

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
