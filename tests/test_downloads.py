import hashlib
import io
import random
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from capswitch.core.errors import CapswitchError
from capswitch.data.downloads import Archive, fetch

PICTURE = random.Random(0).randbytes(50_000)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        if self.path != "/data.zip":
            return self.send_error(404)
        asked = int(self.headers.get("Range", "bytes=0-")[6:-1])
        server.asked.append(asked)
        first = asked if server.has_ranges else 0
        self.send_response(206 if first else 200)
        self.send_header("Content-Length", str(len(server.content) - first))
        self.end_headers()
        return self.wfile.write(server.content[first:][: server.hang_up_after])

    def log_message(self, *_): ...


@pytest.fixture
def server():
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("images/1.jpg", PICTURE)
        archive.writestr("../outside.txt", "x")
        archive.writestr("__MACOSX/._1.jpg", "x")
    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.content, server.asked = content.getvalue(), []
    server.hang_up_after, server.has_ranges = None, True
    url = f"http://127.0.0.1:{server.server_port}/data.zip"
    server.archive = Archive(url, hashlib.md5(server.content).hexdigest())
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_an_archive_unpacks_inside_its_folder(server, tmp_path):
    fetch([server.archive], tmp_path / "data")
    files = {path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.*")}
    assert files == {"data/images/1.jpg", "data/outside.txt"}


@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_broken_download_is_continued(server, tmp_path, has_ranges):
    server.hang_up_after = 10_000
    with pytest.raises(CapswitchError, match="Run again to continue"):
        fetch([server.archive], tmp_path)
    server.hang_up_after, server.has_ranges = None, has_ranges
    fetch([server.archive], tmp_path)
    assert server.asked == [0, 10_000, 20_000, 30_000]
    assert (tmp_path / "images" / "1.jpg").read_bytes() == PICTURE


@pytest.mark.parametrize("has_md5", [True, False])
def test_a_wrong_byte_is_noticed_and_fetched_afresh(server, tmp_path, has_md5):
    archive, good = (
        server.archive._replace(md5=server.archive.md5 if has_md5 else None),
        server.content,
    )
    server.content = good[:500] + bytes([good[500] ^ 1]) + good[501:]
    with pytest.raises(CapswitchError, match="download it afresh"):
        fetch([archive], tmp_path)
    server.content = good
    fetch([archive], tmp_path)
    assert (tmp_path / "images" / "1.jpg").read_bytes() == PICTURE


def test_a_dead_link_names_the_other_way(server, tmp_path):
    with pytest.raises(CapswitchError, match=r"404.*data\.path"):
        fetch([Archive(server.archive.url + "x")], tmp_path)
