"""A server of weights on the loopback. Nothing else can be reached while it runs."""

import hashlib
import io
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import torch


def allow_only_the_loopback(monkeypatch):
    look_up = socket.getaddrinfo

    def guarded(host, *arguments, **options):
        assert host == "127.0.0.1", f"A test tried to reach {host}."
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    monkeypatch.setenv("no_proxy", "*")


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests += 1
        if server.fault == "silent":
            server.closing.wait()
        elif server.fault == "missing":
            self.send_error(404)
        else:
            body = server.body
            sent = {"cut": body[: len(body) // 2], "altered": body[:-1] + b"?"}
            self.send_response(200)
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(sent.get(server.fault, body))

    def log_message(self, *_):
        pass


@contextmanager
def serving(contents):
    """Yields the server, with the ``url`` of the saved contents. Set its ``fault`` to break it."""
    torch.save(contents, saved := io.BytesIO())
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.body, server.fault, server.requests = saved.getvalue(), None, 0
        server.closing = threading.Event()
        server.name = f"weights-{hashlib.sha256(server.body).hexdigest()[:8]}.pth"
        server.url = f"http://127.0.0.1:{server.server_port}/{server.name}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
