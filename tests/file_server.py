"""A server of files on this machine, which can be busy, hang up, or ignore ranges."""

import io
import tarfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        if server.refusals and (refusal := server.refusals.pop(0)):
            status, retry_after = refusal
            self.send_response(status)
            if retry_after:
                self.send_header("Retry-After", retry_after)
            return self.end_headers()
        content = server.files.get(self.path[1:])
        if content is None:
            return self.send_error(404)
        asked = int(self.headers.get("Range", "bytes=0-")[6:-1])
        server.asked.append(asked)
        first = asked if server.has_ranges else 0
        self.send_response(206 if first else 200)
        self.send_header("Content-Length", str(len(content) - first))
        if first:
            self.send_header("Content-Range", f"bytes {first}-{len(content) - 1}/{len(content)}")
        self.end_headers()
        return self.wfile.write(content[first:][: server.hang_up_after])

    def log_message(self, *_): ...


@contextmanager
def serving(files):
    """Yield a running server of these contents, by name."""
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.url = files, f"http://127.0.0.1:{server.server_port}"
        server.asked = []  # the first byte of each request
        server.refusals = []  # for the next requests: a status with its Retry-After, or None
        server.hang_up_after, server.has_ranges = None, True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def tar_of(members):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return content.getvalue()
