"""CHAIR, against a published scorer's values, and the bound that it can put on selection."""

import json
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

import capswitch
from capswitch.core.errors import CapswitchError
from capswitch.metrics import objects
from capswitch.metrics.objects import Synonyms
from capswitch.switch.selection import Bounds, choose_cell

from helpers import command, command_json

LIST = (
    "person, man, woman, baby, passenger\ndog, puppy\nhot dog\nbus\ntrain\nchair, seat\ntoilet\n"
    "knife\nwine glass\nelephant\n"
)
REFERENCES = {"1": ["A puppy.", "A man and his dog"], "2": ["Two buses"], "3": ["A sunset"]}
CAPTIONS = {"1": "A dog, a dog and a bus.", "2": "A bus", "3": "The sky"}
COLUMNS = ("chair_s", "chair_i", "object_recall")
INSTANCES = {
    "images": [{"id": number} for number in (1, 2, 3)],
    "categories": [{"id": 7, "name": "bus"}, {"id": 9, "name": "toilet"}],
    "annotations": [{"image_id": 1, "category_id": 7}, {"image_id": 3, "category_id": 9}],
}


@pytest.fixture
def synonyms(tmp_path):
    (tmp_path / "synonyms.txt").write_text(LIST)
    return tmp_path / "synonyms.txt"


def scores(synonyms, instances=None, captions=CAPTIONS, references=REFERENCES):
    settings = {"synonyms": str(synonyms)} if synonyms else {}
    if instances:
        settings["objects"] = str(synonyms.with_name("instances.json"))
        synonyms.with_name("instances.json").write_text(json.dumps(instances))
    scored = capswitch.score(captions, references, metrics=["chair"], **settings)
    return [scored[key] and round(scored[key]) for key in COLUMNS], scored.get("chair_i_signature")


def test_two_published_systems_get_the_published_scorers_values(real_data, capsys):
    folder = real_data / "coco-scores"
    files = [folder / "puret.json", folder / "shetty2017.json", "--metrics=chair"]
    files += [f"--{n}={next(folder.glob(f'{n}.*'))}" for n in ("references", "objects", "synonyms")]
    scored = command_json(capsys, "score", *files)
    for name, expected in json.loads((folder / "expected-chair.json").read_text()).items():
        for key, tolerance in zip(COLUMNS, (0.1, 0.1, 0.7), strict=True):
            assert scored[name][key] == pytest.approx(expected[key], abs=tolerance)
    assert scored["shetty2017"]["chair_i_p"] < 0.001
    assert Synonyms.read(folder / "synonyms.txt").digest == objects._PUBLISHED_DIGEST


@pytest.mark.parametrize(
    ("caption", "kinds"),
    [
        ("a dog eats hot dogs", ["dog", "hot dog"]),
        ("women with knives and wine glasses", ["person", "knife", "wine glass"]),
        ("a baby elephant and a baby", ["elephant", "person"]),
        ("a passenger train on train tracks", ["train"]),
        ("a toilet with its seat up", ["toilet"]),
        ("puppies on the seats of buses", ["dog", "chair", "bus"]),
        ("a hot day", []),
    ],
)
def test_a_caption_names_these_objects(synonyms, caption, kinds):
    assert [mention.category for mention in Synonyms.read(synonyms).mentions(caption)] == kinds


def test_objects_come_from_the_references_and_from_any_instances(synonyms):
    alone, both = scores(synonyms), scores(synonyms, INSTANCES)
    assert (alone[0], both[0]) == ([33, 25, 67], [0, 0, 60])
    assert alone[1].startswith("objects:references|")
    assert both[1].startswith("objects:references+instances")


def test_instances_are_matched_by_file_name_before_number(synonyms):
    named = [{"id": 1, "file_name": "3.jpg"}, {"id": 2, "file_name": "2.jpg"}]
    instances = INSTANCES | {"images": [*named, {"id": 3, "file_name": "1.jpg"}]}
    assert scores(synonyms, instances)[0] == [33, 25, 40]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"images": [{"id": 1}]}, "lacks 2, 3"),
        ({"annotations": [{"image_id": 1, "caption": "a dog"}]}, "not in COCO's instances format"),
        ({"categories": [{"id": 7, "name": "bus"}, {"id": 9, "name": "loo"}]}, "has 'loo'"),
        ({"annotations": []}, "no annotation of a class"),
    ],
)
def test_instances_that_do_not_fit_are_refused(synonyms, change, cause):
    with pytest.raises(CapswitchError, match=cause):
        scores(synonyms, INSTANCES | change)


def test_a_list_is_read_however_it_was_saved_and_a_web_page_is_not(synonyms):
    clean = Synonyms.read(synonyms).digest
    padded = "".join(f'"{line.upper()}";;\r\n' for line in LIST.splitlines())
    synonyms.write_text(padded, "utf-16")
    assert Synonyms.read(synonyms).digest == clean
    for text, cause in (("<!DOCTYPE html>", "line 1"), ("dog, pup\nseal, pup", "line 2: 'pup'")):
        synonyms.write_text(text)
        with pytest.raises(CapswitchError, match=cause):
            Synonyms.read(synonyms)


def test_references_in_another_language_get_no_score(synonyms):
    with pytest.warns(UserWarning, match="in their language"):
        assert scores(synonyms, references=dict.fromkeys("123", ("ein Hund",)))[0] == [None] * 3


def test_the_published_list_is_checked_and_then_kept(synonyms, tmp_path, monkeypatch):
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(
        objects, "SYNONYMS_URL", f"http://127.0.0.1:{server.server_port}/synonyms.txt"
    )
    monkeypatch.setattr(objects, "fetch_synonyms", objects.fetch_synonyms.__wrapped__)
    with pytest.warns(UserWarning, match="it has changed.*give that file as synonyms"):
        assert scores(None)[0] == [None] * 3
    monkeypatch.setattr(objects, "_PUBLISHED_DIGEST", Synonyms.read(synonyms).digest)
    assert scores(None) == scores(synonyms)
    server.shutdown()
    server.server_close()
    assert scores(None) == scores(synonyms)


@pytest.mark.full
def test_the_real_detector_finds_what_a_reference_leaves_out(
    real_data, tmp_path, capsys, monkeypatch
):
    """The first photograph is of a living room, and the second of a kitchen."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    for name, first, second in (
        ("said", "a tv", "a fridge and a dog"),
        ("known", "a vase", "food"),
    ):
        rows = f"image,caption\n000000000139.jpg,{first}\n000000000802.jpg,{second}\n"
        (tmp_path / f"{name}.csv").write_text(rows)
    given = [tmp_path / "said.csv", "--references", tmp_path / "known.csv", "--metrics=chair"]
    given += ["--synonyms", real_data / "coco-scores/synonyms.txt"]
    assert command_json(capsys, "score", *given)["chair_i"] == 100
    given += ["--detector-model=facebook/detr-resnet-50"]
    assert "needs the image files" in command(capsys, "score", *given).err
    scored = command_json(capsys, "score", *given, "--images", real_data / "coco-mini/val2017")
    assert scored["chair_i"] == pytest.approx(100 / 3)
    assert "references+detector(facebook/detr-resnet-50" in scored["chair_i_signature"]


def test_a_bound_on_invention_comes_before_all_else():
    cells = {
        "bold": {"cider": 60, "r_at_1": 30, "chair_i": 9},
        "careful": {"cider": 55, "r_at_1": 25, "chair_i": 7},
        "timid": {"cider": 50, "r_at_1": 10, "chair_i": 6},
    }
    base = {"cider": 100, "chair_i": 5}
    chosen = [choose_cell(cells, Bounds.from_base(base, 0.5, rise)) for rise in (None, 2, 1, 0)]
    assert chosen == ["bold", "careful", "timid", "timid"]
    assert choose_cell(cells, Bounds.from_base(base, 0.6, 2)) == "careful"


def test_a_study_bounds_invention_and_its_gallery_marks_it(study):
    """Every word is an object here, so that even so small a model invents some."""
    words = json.loads((study.results / "corpus/vocabulary.json").read_text())["words"]
    (study.folder / "names.txt").write_text("\n".join(words))
    study.set({"evaluate.metrics": ["chair"], "evaluate.synonyms": "names.txt"})
    study.set({"select.max_chair_rise": -100, "finetune.lr": [0.05, 0.01], "report.enabled": True})
    assert "the one that invents least is shown" in study.run("snakemake")
    cells = [row for row in study.summary() if (row["split"], row["method"]) == ("val", "sft")]
    assert min(cells, key=lambda row: float(row["chair_i"]))["selected"] == "True"
    page = (study.results / "report/report.html").read_text()
    assert "there are no instance annotations" in page
    assert page.count('<u class="invented">') > 1
