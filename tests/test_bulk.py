"""`caption` over a folder: its outputs, kills, shards, and what it must not overwrite."""

import csv
import json
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import ExifTags, Image

import capswitch
from capswitch.api import batches, bulk
from capswitch.api.alignment import align, known_in_folder
from capswitch.api.batches import Shard, plan_batches
from capswitch.api.choices import Choices
from capswitch.api.journal import Journal
from capswitch.data.batches import Regions
from capswitch.decoding import look_alikes

from bulk_runs import KILLS, exit_code, save_captioner, start, write_noise
from helpers import command, command_json

NAMES = [f"{number:02}.png" for number in range(6)]
METHODS = {
    "plain": [],
    "sampled": ["--temperature", 1, "--seed", 3],
    "contrastive": ["--method", "contrastive"],
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_captioner(tmp_path_factory.mktemp("model"))


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(look_alikes, "ENCODER", "pixels")
    return write_noise(Path("photos"), NAMES)


@pytest.fixture
def caption(model, photos, capsys):
    """Run the command on the photos, and return what it told the user."""
    return lambda *more, **how: command(capsys, "caption", model, photos, *more, **how).err


def rows(path="c.jsonl"):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def sidecars(folder):
    return {path.name: path.read_text() for path in folder.glob("*.txt")}


def outputs(root):
    """All files but the pictures and the journal, so also any that a kill has left."""
    files = [path for path in root.rglob("*") if path.is_file() and path.suffix != ".png"]
    kept = [path for path in files if ".journal" not in str(path)]
    return {path.relative_to(root): path.read_bytes() for path in kept}


def twin_folders(tmp_path):
    calm = tmp_path / "calm"
    write_noise(calm / "photos", [f"{number:03}.png" for number in range(100)])
    (calm / "photos" / "005.png").write_text("broken")
    return calm, shutil.copytree(calm, tmp_path / "troubled")


@pytest.mark.parametrize(
    ("method", "out"),
    [
        ("plain", "c.jsonl"),
        ("sampled", "c.csv"),
        pytest.param("contrastive", "c.json", marks=pytest.mark.full),
        ("contrastive", "c.parquet"),
        ("sampled", None),
    ],
)
def test_five_kills_change_nothing(model, tmp_path, method, out):
    def run(root, kill=None):
        output = ["--out", root / out] if out else ["--sidecars"]
        options = [*METHODS[method], "--batch-size", 5, "--max-tokens", 5, "--skip-faulty"]
        return exit_code(start(model, root / "photos", *output, *options, kill=kill))

    calm, troubled = twin_folders(tmp_path)
    assert run(calm) == 0
    assert [run(troubled, kill) for kill in KILLS] == [-signal.SIGKILL] * 5
    assert outputs(calm) != outputs(troubled) != {}
    assert run(troubled) == 0
    assert outputs(troubled) == outputs(calm)


@pytest.mark.parametrize("method", ["sampled", "contrastive"])
def test_shards_end_with_the_file_of_one_process(model, tmp_path, method):
    def run(root, *shard):
        options = [*METHODS[method], "--batch-size", 5, "--max-tokens", 5, "--skip-faulty"]
        saved = ["--out", root / "c.jsonl", "--sidecars"]
        return start(model, root / "photos", *saved, *options, *shard)

    calm, shared = twin_folders(tmp_path)
    together = [run(calm), run(shared, "--shard", "1/3"), run(shared, "--shard", "3/3")]
    assert list(map(exit_code, together)) == [0, 0, 0]
    assert 0 < len(rows(shared / "c.jsonl")) < len(rows(calm / "c.jsonl")) == 99
    assert len({row["caption"] for row in rows(calm / "c.jsonl")}) > 20
    assert exit_code(run(shared, "--shard", "2/3")) == 0
    assert outputs(shared) == outputs(calm)


def test_shards_cover_each_picture_once_whatever_their_batch_sizes():
    groups = [[index] for index in range(3 * batches.BLOCK_GROUPS + 7)]
    plans = [plan_batches(groups, size, Shard(n, 2), range(999)) for n, size in ((1, 5), (2, 64))]
    done = [index for plan in plans for batch in plan for index in batch.members]
    assert sorted(done) == list(range(len(groups)))


@pytest.mark.parametrize("suffix", ["jsonl", "json", "csv", "parquet"])
def test_each_format_is_read_by_pandas_and_by_score(model, photos, caption, capsys, suffix):
    write_noise(photos, ["sub/00.png", "=1+1.png", 'é, "so".png'], seed=1)
    expected = command_json(capsys, "caption", model, photos)
    assert len({row["caption"] for row in expected}) > 3
    caption("--out", out := f"c.{suffix}")
    if suffix == "jsonl":
        table = pd.read_json(out, lines=True)
    else:
        table = getattr(pd, f"read_{suffix}")(out)
    assert list(table.columns) == ["image_id", "file", "caption"]
    assert all(map(os.path.isfile, table["file"]))
    assert list(table["caption"]) == [row["caption"] for row in expected]
    known = known_in_folder(photos)
    found = align({"ours": out}, known, Choices({}, {"ours": out}), pytest.fail)
    assert found.captions["ours"] == [[row["caption"]] for row in expected]
    references = {row["image_id"]: [row["caption"]] for row in expected}
    scores = capswitch.score(out, references, metrics=["rouge_l"])
    assert scores == capswitch.score(expected, references, metrics=["rouge_l"])


def test_score_reads_a_folder_of_sidecars(model, photos, caption):
    write_noise(photos, ["sub/00.png", "v1.2.png", f"{'long' * 62}.png"], seed=1)
    with pytest.raises(capswitch.CapswitchError, match=r"no \.txt file beside a picture"):
        capswitch.score(photos, images=photos, metrics=["surface"])
    caption("--sidecars")
    found = align(
        {"ours": photos}, known_in_folder(photos), Choices({}, {"ours": photos}), pytest.fail
    )
    assert found.captions["ours"] == [[text] for text in capswitch.load(model).caption(photos)]


def test_pictures_are_captioned_as_a_viewer_shows_them(model, photos):
    upright = Image.open(photos / "00.png")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    upright.transpose(Image.Transpose.ROTATE_90).save("turned.png", exif=exif)
    upright.putalpha(0)
    upright.save("clear.png")
    caption = capswitch.load(model).caption
    shown = caption([photos / "00.png", Image.new("RGB", (24, 24), "white")])
    assert caption(["turned.png", "clear.png"]) == shown and shown[0] != shown[1]


def test_a_read_only_folder_is_named_before_any_work(photos, caption, monkeypatch):
    # Modes would not stop root, who runs many containers.
    monkeypatch.setattr(os, "access", lambda path, _: Path(path).name != "photos")
    assert "photos, which is read-only" in caption("--sidecars", fails=True)
    assert "Give another --out" in caption("--out", photos / "new" / "c.csv", fails=True)
    caption("--out", "c.jsonl")
    assert len(rows()) == 6 and sorted(os.listdir(photos)) == NAMES


def test_a_batch_that_the_gpu_cannot_hold_is_halved(model, photos, monkeypatch):
    captioner = capswitch.load(model)
    expected = captioner.caption(photos)
    pad = Regions.pad

    def pad_if_room(features, *more):
        if len(features) > room:
            raise torch.OutOfMemoryError
        return pad(features, *more)

    monkeypatch.setattr(Regions, "pad", pad_if_room)
    room = 2
    assert captioner.caption(photos) == expected
    room = 0
    with pytest.raises(capswitch.CapswitchError, match="too little free memory for a batch of 1"):
        captioner.caption(photos)


def test_a_shard_says_how_many_pictures_are_left(caption, monkeypatch):
    monkeypatch.setattr(batches, "BLOCK_GROUPS", 4)
    assert ", 2 pictures have no caption" in caption("--sidecars", "--shard", "1/2")
    assert ", 0 pictures have no caption" in caption("--sidecars", "--shard", "2/2")


def test_a_spreadsheet_gets_no_formula(photos, caption):
    write_noise(photos, ["=1+1.png"])
    caption("--out", "c.csv", "--prefix", "@me")
    with open("c.csv", encoding="utf-8-sig") as file:
        table = list(csv.DictReader(file))
    assert table[-1]["image_id"] == "'=1+1"
    assert all(row["caption"].startswith("'@me ") for row in table)


def test_a_broken_picture_is_named_and_the_rest_are_captioned(photos, caption):
    (photos / "02.png").write_text("broken")
    (photos / "gone.png").symlink_to("nowhere")
    told = caption("--out", "c.jsonl", "--method", "contrastive", fails=True)
    assert "02.png cannot be read" in told and "gone.png cannot be read" in told
    assert [row["image_id"] for row in rows()] == ["00", "01", "03", "04", "05"]
    write_noise(photos, ["02.png"])
    assert "Captioned 1 of 7" in caption(
        "--out", "c.jsonl", "--method=contrastive", "--skip-faulty"
    )


def test_only_new_and_changed_pictures_are_captioned_again(model, photos, caption):
    options = ["--out", "c.jsonl", "--sidecars"]
    caption(*options)
    before = sidecars(photos)
    write_noise(photos, ["00.png", "new.png"], seed=1)
    (photos / "05.png").unlink()
    assert "Captioned 2 of 6" in caption(*options)
    expected = capswitch.load(model).caption(photos)
    assert [row["caption"] for row in rows()] == expected
    assert before["00.txt"] != sidecars(photos)["00.txt"] == f"{expected[0]}\n"


def test_a_second_folder_is_added_and_all_can_be_moved(model, caption, capsys, tmp_path):
    caption("--out", "c.jsonl")
    command(capsys, "caption", model, write_noise(Path("more"), ["a.png"]), "--out", "c.jsonl")
    assert [row["file"] for row in rows()] == ["more/a.png", *(f"photos/{name}" for name in NAMES)]
    moved = shutil.copytree(tmp_path, tmp_path.with_name(f"{tmp_path.name} moved"))
    told = command(capsys, "caption", model, moved / "photos", "--out", moved / "c.jsonl").err
    assert "Captioned 0 of 6" in told and rows(moved / "c.jsonl") == rows()


def test_a_file_that_another_wrote_or_edited_is_not_overwritten(caption):
    out = Path("c.jsonl")
    out.write_text("mine")
    assert "no record of writing it" in caption("--out", out, fails=True)
    assert out.read_text() == "mine"
    caption("--out", out, "--overwrite")
    ours = out.read_text()
    out.write_text(edited := ours.replace('"caption": "', '"caption": "my ', 1))
    assert "has been changed" in caption("--out", out, fails=True)
    assert out.rename("edited.jsonl").read_text() == edited
    assert "Captioned 0 of 6" in caption("--out", out)
    assert out.read_text() == ours


def test_a_sidecar_that_another_wrote_or_edited_is_kept(model, photos, caption, monkeypatch):
    (photos / "00.txt").write_text("mine")
    (photos / "01.txt").touch()
    options = ["--sidecars", "--prefix", "ohwx, "]
    add = Journal.add

    def add_while_a_person_writes(journal, entries):
        (photos / "03.txt").write_text("meanwhile")
        add(journal, entries)

    with monkeypatch.context() as patch:
        patch.setattr(Journal, "add", add_while_a_person_writes)
        assert "Captioned 5 of 6" in caption(*options)
    (photos / "02.txt").write_text("edited")
    write_noise(photos, ["02.png"], seed=1)
    assert "3 in all: 00.txt, 02.txt, 03.txt" in caption(*options)
    texts = capswitch.load(model).caption(photos)
    ours = {f"{number:02}.txt": f"ohwx, {text}\n" for number, text in enumerate(texts)}
    assert sidecars(photos) == ours | {"00.txt": "mine", "02.txt": "edited", "03.txt": "meanwhile"}
    caption(*options, "--overwrite")
    assert sidecars(photos) == ours


def test_two_pictures_never_share_a_sidecar(photos, caption):
    write_noise(photos, ["00.jpg"])
    assert "photos/00.jpg and photos/00.png" in caption("--sidecars", fails=True)
    assert sidecars(photos) == {}


@pytest.mark.parametrize("output", [["--out", "c.jsonl"], ["--sidecars"]])
def test_two_settings_are_mixed_only_on_request(photos, caption, output):
    def saved():
        texts = sidecars(photos)
        return [texts[name] for name in sorted(texts)] or [row["caption"] for row in rows()]

    caption(*output, "--prefix", "old")
    write_noise(photos, ["new.png"])
    assert "prefix was 'old', and is now 'new'" in caption(*output, "--prefix=new", fails=True)
    caption(*output, "--prefix", "new", "--mix")
    assert [text[:3] for text in saved()] == ["old"] * 6 + ["new"]
    caption(*output, "--prefix", "new", "--overwrite")
    assert [text[:3] for text in saved()] == ["new"] * 7
    for path in [*photos.glob("*.txt"), *Path().glob("c.jsonl")]:
        path.unlink()
    caption(*output, "--prefix", "end")  # who has deleted the captions starts anew
    assert [text[:3] for text in saved()] == ["end"] * 7


def test_a_model_is_known_by_its_weights(model, photos, caption, capsys):
    caption("--out", "c.jsonl")
    command(capsys, "caption", shutil.copytree(model, "copy"), photos, "--out", "c.jsonl")
    save_captioner(Path("copy"), seed=2)
    told = command(capsys, "caption", "copy", photos, "--out", "c.jsonl", fails=True).err
    assert "other settings: model was" in told


def test_a_second_process_is_refused_unless_it_is_another_shard(
    model, photos, monkeypatch, caption
):
    given = [model, photos.absolute(), "--out", Path("c.jsonl").absolute()]
    others = ([], ["--shard=1/2"], ["--shard=2/2", "--prefix=x", "--overwrite"], ["--shard=2/2"])
    caption_batches, exit_codes = bulk.caption_batches, []

    def after_the_others(*arguments):
        exit_codes.extend(exit_code(start(*given, *other)) for other in others)
        return caption_batches(*arguments)

    monkeypatch.setattr(bulk, "caption_batches", after_the_others)
    caption("--out", "c.jsonl", "--shard", "1/2")
    assert exit_codes == [1, 1, 1, 0] and len(rows()) == 6


def test_contrastive_takes_feature_files_too(model, photos, capsys):
    regions = capswitch.load(model)._features(sorted(photos.iterdir())).features
    Path("features").mkdir()
    for number, features in enumerate(regions):
        np.save(f"features/{number}.npy", features.numpy())
    Path("features/broken.npy").write_text("no array")
    given = ["features", "--method", "contrastive", "--out", "c.jsonl", "--skip-faulty"]
    command(capsys, "caption", model, *given)
    expected = capswitch.load(model).caption(regions.unbind(), method="contrastive")
    assert [row["caption"] for row in rows()] == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--out", "c.xlsx"], ".jsonl, .json, .csv, .parquet"),
        (["--shard", "1/2"], "Add --out or --sidecars"),
        (["--sidecars", "--json"], "--out FILE.json"),
        (["--sidecars", "--mix", "--overwrite"], "Give one"),
        (["--method", "contrastive", "--count", 2], "one caption for each"),
        (["--method", "contrastive", "--beam-size", 2], "has no beam"),
        (["--image-size", 64], "its study's image size"),
    ],
)
def test_options_that_do_not_fit_are_named(caption, options, message):
    assert message in caption(*options, fails=True)


def test_check_points_from_a_folder_without_captions_to_caption(photos, capsys):
    printed = command(capsys, "check", photos, fails=True)
    assert "capswitch caption " in printed.out + printed.err
