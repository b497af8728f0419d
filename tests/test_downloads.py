"""The downloader, against a server on this machine."""

import hashlib
import io
import json
import random
import tarfile
import time
import zipfile
from email.utils import formatdate

import pytest
from file_server import serving, tar_of

from capswitch.core.errors import CapswitchError
from capswitch.data.downloads import DOWNLOADS, VSEPP_CHECKPOINT, Archive, fetch, fetch_file

PICTURE = random.Random(0).randbytes(50_000)
CHECKPOINT = "runs/coco_vse++_resnet_restval_finetune/model_best.pth.tar"
WEIGHTS = b"\x80\x02" + PICTURE


def zip_of(members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return content.getvalue()


@pytest.fixture
def waits(monkeypatch):
    seconds = []
    monkeypatch.setattr(time, "sleep", seconds.append)
    return seconds


@pytest.fixture
def server(waits):
    content = zip_of({"images/1.jpg": PICTURE, "../outside.txt": "x", "__MACOSX/._1.jpg": "x"})
    with serving({"data.zip": content}) as server:
        server.archive = Archive(f"{server.url}/data.zip", hashlib.md5(content).hexdigest())
        yield server


def test_an_archive_unpacks_inside_its_folder(server, tmp_path):
    digests = fetch([server.archive], tmp_path / "data")
    files = {path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.*")}
    assert files == {"data/images/1.jpg", "data/outside.txt"}
    assert digests == {server.archive.url: hashlib.sha256(server.files["data.zip"]).hexdigest()}


def test_a_download_that_advances_is_never_given_up(server, tmp_path, waits):
    server.hang_up_after = 2000
    fetch([server.archive], tmp_path)
    assert server.asked == list(range(0, 52_000, 2000))
    assert (tmp_path / "images" / "1.jpg").read_bytes() == PICTURE
    assert waits == []


def test_advancing_renews_the_patience_with_a_busy_server(server, tmp_path, waits):
    server.hang_up_after = 20_000
    server.refusals = [*[(503, None)] * 8, None] * 3
    fetch([server.archive], tmp_path)
    assert waits == [1, 2, 4, 8, 15, 30, 60, 60] * 3


@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_download_that_is_stuck_stops_and_is_continued_later(server, tmp_path, has_ranges):
    server.hang_up_after, server.has_ranges = 10_000, False  # so each attempt gets as far
    with pytest.raises(CapswitchError, match="Run again to continue"):
        fetch([server.archive], tmp_path)
    server.hang_up_after, server.has_ranges = None, has_ranges
    fetch([server.archive], tmp_path)
    assert server.asked[-1] == 10_000
    assert (tmp_path / "images" / "1.jpg").read_bytes() == PICTURE


def test_a_busy_server_is_given_the_time_that_it_asks_for(server, tmp_path, waits):
    date = formatdate(time.time() + 1000, usegmt=True)
    server.refusals = [(503, "90"), (429, date), (500, "soon"), (502, "9" * 30)]
    fetch([server.archive], tmp_path)
    assert waits == pytest.approx([90, 1000, 4, 3600], rel=0.2)


def test_a_server_that_stays_busy_is_given_up(server, tmp_path):
    server.refusals = [(503, None)] * 100
    with pytest.raises(CapswitchError, match=r"503.*Run again"):
        fetch([server.archive], tmp_path)


@pytest.mark.parametrize("has_md5", [True, False])
def test_a_wrong_byte_is_noticed_and_fetched_afresh(server, tmp_path, has_md5):
    archive = server.archive if has_md5 else server.archive._replace(md5=None)
    good = server.files["data.zip"]
    server.files["data.zip"] = good[:500] + bytes([good[500] ^ 1]) + good[501:]
    with pytest.raises(CapswitchError, match="download it afresh"):
        fetch([archive], tmp_path)
    server.files["data.zip"] = good
    fetch([archive], tmp_path)
    assert (tmp_path / "images" / "1.jpg").read_bytes() == PICTURE


def test_a_dead_link_names_the_other_way_and_earlier_archives_are_kept(server, tmp_path, waits):
    archives = [server.archive, Archive(f"{server.url}/more.zip")]
    with pytest.raises(CapswitchError, match=r"404.*data\.path"):
        fetch(archives, tmp_path)
    assert waits == []
    server.files = {"more.zip": zip_of({"2.jpg": PICTURE})}
    assert len(fetch(archives, tmp_path)) == 2


def test_karpathys_split_is_judged_by_its_shape(server, tmp_path):
    archive = DOWNLOADS["coco"][0]._replace(url=f"{server.url}/captions.zip")
    sizes = {"train": 82_783, "restval": 30_504, "val": 5000, "test": 5000}
    images = [{"split": split} for split, size in sizes.items() for _ in range(size)]

    def publish(listed):
        members = {"dataset_coco.json": json.dumps({"images": listed}), "dataset_flickr8k.json": ""}
        server.files["captions.zip"] = zip_of(members)

    publish(images[1:])
    with pytest.raises(CapswitchError, match=r"another dataset_coco\.json"):
        fetch([archive], tmp_path)
    publish(images)
    fetch([archive], tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["dataset_coco.json"]


def test_only_the_wanted_member_of_a_tar_is_kept(server, tmp_path):
    others = {"runs/coco_vse++/model_best.pth.tar": b"other", "../outside.txt": b"x"}
    server.files["runs.tar"] = tar_of({**others, f"./{CHECKPOINT}": WEIGHTS})
    url, place = f"{server.url}/runs.tar", tmp_path / "inputs" / CHECKPOINT
    fetch_file(VSEPP_CHECKPOINT._replace(url=url), place)
    source = place.with_name("model_best.pth.tar.source.json")
    assert {path for path in tmp_path.rglob("*") if path.is_file() and path.stat().st_size} == {
        place,
        source,
    }
    assert place.read_bytes() == WEIGHTS
    digest = hashlib.sha256(server.files["runs.tar"]).hexdigest()
    assert json.loads(source.read_text()) == {"url": url, "sha256": digest}


def tar_with_a_link():
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as archive:
        link = tarfile.TarInfo(CHECKPOINT)
        link.type, link.linkname = tarfile.SYMTYPE, "other"
        archive.addfile(link)
    return content.getvalue()


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        (b"<html>Moved</html>", "not a whole archive"),
        (tar_of({CHECKPOINT: WEIGHTS})[:20_000], "not a whole archive"),
        (tar_of({CHECKPOINT: b"<html>"}), "has another"),
        (tar_with_a_link(), "has no coco_vse"),
    ],
    ids=["page", "cut", "shape", "link"],
)
def test_a_faulty_tar_leaves_nothing_that_looks_whole(server, tmp_path, content, fault):
    server.files["runs.tar"] = content
    with pytest.raises(CapswitchError, match=fault):
        fetch_file(VSEPP_CHECKPOINT._replace(url=f"{server.url}/runs.tar"), tmp_path / "model")
    assert not any(path.stat().st_size for path in tmp_path.iterdir())
