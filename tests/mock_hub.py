"""A Hugging Face hub on this machine, with a cache of its own."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import huggingface_hub
import transformers.utils.hub
from huggingface_hub import constants

from capswitch.metrics.availability import model_obstacle


class MockHub(ThreadingHTTPServer):
    def __init__(self, cache):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.cache = f"http://127.0.0.1:{self.server_port}", cache
        self.environment = {"HF_ENDPOINT": self.url, "HF_HUB_CACHE": str(cache)}
        self.commits, self.main, self.requests = {}, {}, []
        self.refused = {}  # the status with which to answer, by a file's name

    def publish(self, name, folder):
        """Make the folder's files the model's newest revision, and return its commit."""
        paths = filter(Path.is_file, sorted(folder.rglob("*")))
        files = {str(path.relative_to(folder)): path.read_bytes() for path in paths}
        commit = hashlib.sha1(b"".join(files.values())).hexdigest()
        self.commits[commit], self.main[name] = files, commit
        return commit


def _etag(content):
    return hashlib.sha1(content).hexdigest()


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        hub = self.server
        hub.requests.append(self.path)
        if listed := re.fullmatch(r"/api/models/.+/tree/(\w{40})\?.*", self.path):
            tree = [
                {"type": "file", "path": file, "size": len(content), "oid": _etag(content)}
                for file, content in hub.commits[listed[1]].items()
            ]
            return self._answer(200, {}, json.dumps(tree).encode())
        name, _, rest = self.path[1:].partition("/resolve/")
        revision, _, file = rest.partition("/")
        if name not in hub.main:
            return self._answer(404, {})
        if file in hub.refused:
            return self._answer(hub.refused[file], {})
        commit = hub.main[name] if revision == "main" else revision
        content = hub.commits[commit].get(file)
        if content is None:
            return self._answer(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        headers = {"X-Repo-Commit": commit, "ETag": _etag(content)}
        return self._answer(200, headers, content)

    do_GET = do_HEAD

    def _answer(self, status, headers, content=b""):
        self.send_response(status)
        for key, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(key, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    def log_message(self, *_):
        pass


@contextmanager
def serving(cache, monkeypatch):
    """Yield a hub, which this process asks in place of the real one."""
    with MockHub(cache) as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        template = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", hub.url)
        monkeypatch.setattr(transformers.utils.hub, "_hf_api", None)
        model_obstacle.cache_clear()
        yield hub
        hub.shutdown()


def go_offline(monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
