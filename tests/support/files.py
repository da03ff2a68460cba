"""Paths, file helpers and a loopback file server."""

import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"


def write_rows(path, rows, delimiter="\t"):
    path.write_text("".join(delimiter.join(map(str, row)) + "\n" for row in rows), encoding="utf-8")
    return path


def read_files(directory):
    """Returns the content of each file by name."""
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@contextmanager
def serve_directory(directory):
    """Yields the URL of a loopback HTTP server, and the list of paths requested from it."""
    requested_paths = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *arguments):
            requested_paths.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=directory)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requested_paths
        finally:
            server.shutdown()
