"""docs/reproduce.md, followed word for word. A server on this machine has all its downloads."""

import hashlib
import io
import json
import re
import shlex
import shutil
import zipfile
from collections import Counter

import pandas as pd
import pytest
from file_server import serving, tar_of
from vsepp_files import CHECKPOINT, VOCABULARY

from capswitch.data import downloads
from capswitch.data.vocabulary import Vocabulary

from helpers import CHECKOUT
from paper_inputs import RELEASED, expected_captions, write_paper_inputs
from studies import Study

PAGE = (CHECKOUT / "docs" / "reproduce.md").read_text()
METHODS = ["rl", "sft", "wft", "wft_bp"]


def blocks(heading, language="sh"):
    """Return the lines of each block of code under the heading."""
    section = PAGE.partition(f"\n## {heading}")[2].partition("\n## ")[0]
    found = re.findall(rf"```{language}\n(.*?)```", section, re.DOTALL)
    return [block.replace("\\\n", "").splitlines() for block in found]


def follow(study, line, fails=False):
    """Run a line of the page, in the folder to which its earlier lines have led."""
    words = shlex.split(line, comments=True)
    if words[0] != "cd":
        return study.run(*words, fails=fails)
    study.folder = (study.folder / words[1]).resolve()
    study.results = study.folder / "results"
    # The other metrics would ask the Hub for their models.
    study.set({"evaluate.metrics": ["oor"], "tracking.enabled": False})
    return ""


def zip_of(folder, pattern):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for file in folder.glob(pattern):
            archive.write(file, file.relative_to(folder))
    return content.getvalue()


def download_from(server, study, karpathy_file):
    """Have the study's capswitch fetch from the server, and expect what that has."""
    module = study.site / "capswitch" / "data" / "downloads.py"
    text = re.sub(r'https?://[^"]*?(?=(/\w+\.zip)?")', server.url, module.read_text())
    assert set(re.findall(r"https?://[^/\"]*", text)) == {server.url}
    md5 = hashlib.md5(server.files["val2014.zip"]).hexdigest()
    text = text.replace(downloads.DOWNLOADS["coco"][-1].md5, md5)
    splits = Counter(image["split"] for image in json.loads(karpathy_file.read_text())["images"])
    text = re.sub(r"(?<=^_KARPATHY_SPLITS = ).*", str(dict(splits)), text, flags=re.MULTILINE)
    module.write_text(re.sub(r"gigabytes=[\d.]+", "gigabytes=0", text))
    study.edit_source("pipeline/sources.py", "123_287", str(splits.total()))


@pytest.fixture
def checkpoints(real_data):
    return real_data / "toolkit-checkpoints"


@pytest.fixture
def clone(checkpoints, tmp_path, warm_starts):
    """A user in a clone, whose home has what they fetched by hand."""
    study, home = Study.installed(tmp_path), tmp_path / "home"
    study.folder.mkdir()
    study.environment["HOME"] = str(home)
    write_paper_inputs(home, checkpoints)
    files = {
        "caption_datasets.zip": zip_of(home / "coco", "*.json"),
        "val2014.zip": zip_of(home / "coco", "val2014/*"),
        "runs.tar": tar_of({CHECKPOINT: (home / CHECKPOINT).read_bytes()}),
        "vocab.tar": tar_of({VOCABULARY: (home / VOCABULARY).read_bytes()}),
    }
    with serving(files) as server:
        download_from(server, study, home / "coco" / "dataset_coco.json")
        yield study, home, server


def put_in_place(study, home):
    """Copy the models to the page's paths, and the features to its folder."""
    *model_files, one_image = (study.folder / line for line in blocks("3.", "text")[0])
    for path in model_files:
        path.parent.mkdir(exist_ok=True)
        (source,) = (home / path.parent.name).glob(f"*{path.suffix}")
        shutil.copy(source, path)
    one_image.parent.symlink_to(home / "cocobu_att")


def assert_the_authors_protocol(study, checkpoints):
    """The models say what the authors' code says, and validation R@1 chooses among their grid."""
    assert sum(row["split"] == "val" for row in study.summary()) == 3 * (1 + 4 + 8 + 8)
    for model in RELEASED:
        said = {}
        for split in ("val", "test"):
            file = study.results / f"decode_{split}" / f"{model}-seed0" / "rl.json"
            said |= {int(row["image_id"]): row["caption"] for row in json.loads(file.read_text())}
        assert said == expected_captions(checkpoints, model)
        for method in METHODS:
            cells = [row for row in study.summary() if row["split"] == "val"]
            cells = [row for row in cells if (row["model"], row["method"]) == (model, method)]
            (chosen,) = (row for row in cells if row["selected"] == "True")
            assert float(chosen["r_at_1"]) == max(float(row["r_at_1"]) for row in cells)
    corpus, own = (study.results / job / "vocabulary.json" for job in ("corpus", "rl/updown-seed0"))
    assert "zeppelin" in set(Vocabulary.load(corpus).words) - set(Vocabulary.load(own).words)
    assert "vse++@" in (study.results / "score_test/updown-seed0/scores.json").read_text()


def test_the_page_leads_from_nothing_to_the_twelve_rows(clone, checkpoints):
    study, home, server = clone
    init, enter, check = blocks("2.")[0]
    follow(study, init)
    follow(study, enter)
    missing = follow(study, check, fails=True)
    assert all(f"inputs/{name} does not exist" in missing for name in RELEASED.values())
    put_in_place(study, home)
    check, run = blocks("4.")[0]
    assert follow(study, check).endswith("A run can start.\n")
    assert server.asked == []

    server.refusals = [(503, None)]
    with study.watching() as worked:
        closing = follow(study, run)
    assert worked == {
        *("data", "corpus", "features", "rl", "finetune", "decode_val", "score_val"),
        *("decode_test", "score_test", "export", "summary", "report"),
    }
    assert len(server.asked) == len(server.files)
    tested = [(row["model"], row["method"]) for row in study.summary() if row["split"] == "test"]
    assert tested == [(model, method) for model in RELEASED for method in METHODS]
    assert_the_authors_protocol(study, checkpoints)

    beside = pd.read_csv(study.results / "summary" / "beside.csv").query("score == 'r_at_1'")
    assert len(beside) == 12 and not beside["comparable"].any()
    assert list(beside["ours"] - beside["paper"]) == pytest.approx(list(beside["difference"]))
    assert "Beside Honda et al.'s figures" in closing
    assert "this VSE++ is not the released one (cnn_type is resnet18" in closing
    assert "Beside Honda" in (study.results / "report" / "report.html").read_text()
    assert "finetune." not in closing.partition("Cautions:")[2], "the grid is the paper's"
    assert "decode." not in closing.partition("Cautions:")[2], "and so is the beam search"
    for path in re.findall(r"`((?:results|inputs)/[^`]*)`", PAGE):
        assert (study.folder / path).exists(), path
    assert "inputs" not in study.run("git", "status", "--short")

    follow(study, blocks("The other rows")[0][0])
    other = (study.folder.with_name("coco") / "params.yaml").read_text()
    assert str(study.folder / "inputs" / VOCABULARY) in other


def test_with_coco_at_hand_dvc_downloads_only_vsepp(clone):
    study, home, server = clone
    (init,) = blocks("2.")[1]
    follow(study, init)
    follow(study, blocks("2.")[0][1])
    put_in_place(study, home)
    assert "Run snakemake itself" in study.run("capswitch", "plan", fails=True)
    assert server.asked == []
    assert "finetune/updown-seed0" in study.run("capswitch", "plan", "--write")
    assert len(server.asked) == 2
    assert "Downloads" not in follow(study, blocks("4.")[0][0])


def test_the_page_links_every_download_and_the_readme_gives_its_command():
    archives = [*downloads.DOWNLOADS["coco"], downloads.VSEPP_CHECKPOINT]
    assert all(f"({each.url})" in PAGE for each in [*archives, downloads.VSEPP_VOCABULARY])
    first_screen = (CHECKOUT / "README.md").read_text().partition("## Switch a chat")[0]
    assert "docs/reproduce.md" in first_screen
    assert blocks("2.")[0][0] in first_screen
