"""`capswitch score`, against pycocoevalcap's own results."""

import json
import os
import shutil
import subprocess
import sys

import pytest

import capswitch
from capswitch.metrics import availability
from capswitch.metrics.columns import FORMULAS
from capswitch.metrics.evaluation import Evaluation, System
from capswitch.metrics.ptb import ptb_tokenize
from capswitch.metrics.scoring import score_systems

from helpers import command, command_json, example

needs_java = pytest.mark.skipif(not shutil.which("java"), reason="no Java")
without_java = pytest.param(False, marks=[pytest.mark.full] if shutil.which("java") else [])
REFERENCES = {"1": ["a dog runs", "the dog"], "2": ["a cat sleeps"], "3": ["a bird sings"]}
CAPTIONS = {"1": "a dog runs", "2": "a cat", "3": "a bird"}
QUICK = ["surface", "cider", "bleu_4", "rouge_l"]


@pytest.fixture
def path_has(tmp_path, monkeypatch):
    """Leaves on the PATH only a stand-in for Java of that version, or nothing."""

    def make(version=None, body=""):
        monkeypatch.setenv("PATH", str(tmp_path))
        if version:
            script = (
                f"#!{sys.executable}\nimport json, sys\nprint('openjdk version \"{version}\"')\n"
            )
            (tmp_path / "java").write_text(f"{script}if len(sys.argv) > 2:\n    {body or 'pass'}\n")
            (tmp_path / "java").chmod(0o755)

    return make


@pytest.mark.parametrize("java", [pytest.param(True, marks=needs_java), without_java])
def test_two_published_systems_get_pycocoevalcaps_scores(real_data, capsys, path_has, java):
    folder = real_data / "coco-scores"
    if not java:
        path_has()
    files = [folder / "puret.json", folder / "shetty2017.json"]
    scored = command_json(capsys, "score", *files, "--references", folder / "references.json")
    for name, expected in json.loads((folder / "expected.json").read_text()).items():
        expected |= {} if java else {"meteor": None}
        assert {key: scored[name][key] for key in expected} == pytest.approx(expected, abs=0.02)
    second = scored["shetty2017"]
    assert second["cider_low"] < second["cider"] < second["cider_high"]
    assert second["cider_p"] < 0.001
    assert second["cider_signature"].startswith("tok:ptb|df:references")


@needs_java
def test_our_tokens_are_those_of_the_java_tokenizer(real_data, tmp_path):
    from pycocoevalcap.tokenizer import ptbtokenizer

    (flickr,) = (real_data / "flickr8k").rglob("Flickr8k.token.txt")
    captions = [line.partition("\t")[2] for line in flickr.read_text().splitlines()]
    for name in ("references", "puret", "shetty2017"):
        records = json.loads((real_data / "coco-scores" / f"{name}.json").read_text())
        captions += (
            n["caption"] for n in (records["annotations"] if type(records) is dict else records)
        )
    (tmp_path / "in").write_text("\n".join(" ".join(caption.split()) for caption in captions))
    jar = availability.scorer_folder("tokenizer") / ptbtokenizer.STANFORD_CORENLP_3_4_1_JAR
    java = ["java", "-cp", jar, "edu.stanford.nlp.process.PTBTokenizer", "-preserveLines"]
    lines = subprocess.check_output([*java, "-lowerCase", tmp_path / "in"], text=True).splitlines()
    theirs = [
        " ".join(word for word in line.rstrip().split(" ") if word not in ptbtokenizer.PUNCTUATIONS)
        for line in lines
    ]
    differing = [c for c, tokens in zip(captions, theirs, strict=True) if ptb_tokenize(c) != tokens]
    assert len(differing) <= 0.0005 * len(captions), differing[:10]


@needs_java
def test_captions_stay_with_their_images_in_one_meteor_process(monkeypatch, tmp_path):
    # Its folder has a space in its path, and must not be written to.
    site = tmp_path / "site packages"
    shutil.copytree(availability.scorer_folder("meteor"), site, copy_function=os.symlink)
    monkeypatch.setattr("capswitch.metrics.meteor.scorer_folder", lambda _: site)
    before = site.stat().st_mtime_ns
    started, start = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda c, **k: started.append(c) or start(c, **k))
    truths = ["a dog runs in the park", "a black cat sleeps on a bed", "two birds sing in a tree"]
    plain = ["a dog runs in the park", "a cat is sleeping on a bed", "a bird in a big tree"]
    odd = ["a dog\rruns in\u2028the park", plain[1], "a bird\nin a big tree"]
    barred = ["a ||| dog", *plain[1:]]
    columns = score_systems(
        Evaluation([example(n, truth) for n, truth in enumerate(truths)]),
        ["cider", "bleu_4", "meteor"],
        {n: System(each, each) for n, each in enumerate([plain, odd, barred])},
    ).columns
    for name, column in columns[0].items():
        assert columns[1][name].value == column.value > 0
        # Resampling uses our formula, which must give the scorer's own total.
        assert FORMULAS[column.formula](column.statistics.sum(0)) == pytest.approx(column.value)
    assert (columns[2]["meteor"].statistics[1:] == columns[0]["meteor"].statistics[1:]).all()
    assert site.stat().st_mtime_ns == before
    assert sum("-jar" in each for each in started) == 1
    assert not {"pycocoevalcap.eval", "pycocoevalcap.spice.spice"} & sys.modules.keys()


def test_one_image_has_no_cider():
    with pytest.warns(UserWarning, match="cider is not computed: it needs a corpus"):
        scores = capswitch.score({"1": "a dog"}, {"1": ["a dog"]}, metrics=QUICK)
    assert (scores["cider"], scores["rouge_l"]) == (None, 100)


@pytest.mark.parametrize(
    ("version", "reason"),
    [(None, "it needs Java"), ("17.0.2", "Java 8 to 13"), ("1.8.0", "corenlp-3.6.0.jar")],
)
def test_a_metric_that_cannot_run_is_empty_and_the_others_finish(path_has, version, reason):
    path_has(version)
    with pytest.warns(UserWarning, match=reason):
        scores = capswitch.score(CAPTIONS, REFERENCES, metrics=["spice", "cider"])
    assert scores["spice"] is None
    assert scores["cider"] > 0


def test_spice_is_asked_and_read_in_its_scorers_format(path_has, tmp_path):
    answer = "{'image_id': n['image_id'], 'scores': {'All': {'f': 1 / len(n['refs'])}}}"
    asked, out = (
        "open(next(n for n in sys.argv if n.endswith('in.json')))",
        "sys.argv[sys.argv.index('-out') + 1]",
    )
    path_has("11.0.1", f"json.dump([{answer} for n in json.load({asked})], open({out}, 'w'))")
    for jar in availability.CORENLP_JARS:
        (tmp_path / jar).touch()
    scores = capswitch.score(CAPTIONS, REFERENCES, metrics="spice", corenlp=str(tmp_path))
    assert scores["spice"] == pytest.approx(100 * 2.5 / 3)


@pytest.mark.parametrize(
    ("machine", "printed", "said"),
    [("arm64", "' '.join(sys.argv)", "in.json -out"), ("x86_64", "'OutOfMemoryError'", "8 GB")],
)
def test_spice_has_no_cache_on_arm_and_blames_memory_only_for_that(
    path_has, tmp_path, monkeypatch, machine, printed, said
):
    path_has("11.0.1", f"sys.exit({printed})")
    monkeypatch.setattr("platform.machine", lambda: machine)
    for jar in availability.CORENLP_JARS:
        (tmp_path / jar).touch()
    with pytest.warns(UserWarning, match=said) as warned:
        capswitch.score(CAPTIONS, REFERENCES, metrics="spice", corenlp=str(tmp_path))
    assert ("ran out of memory" in str(warned[0].message)) == (machine == "x86_64")


@pytest.mark.parametrize("name", ["birds", "my_coco"])
@pytest.mark.parametrize("ids", [[391895, 522418, 184613], ["007", "7", "a b"]])
def test_any_data_set_is_scored_against_its_own_references(tmp_path, name, ids):
    records = [{"image_id": n, "caption": c} for n, c in zip(ids, CAPTIONS.values(), strict=True)]
    (tmp_path / f"{name}.json").write_text(json.dumps({"annotations": records}))
    assert (
        capswitch.score(records[::-1], tmp_path / f"{name}.json", metrics=QUICK)["rouge_l"] == 100
    )


def test_what_cannot_be_scored_is_counted_and_named():
    with pytest.warns(UserWarning) as said:
        scores = capswitch.score({"1": "a dog", "2": "", "9": "a yak"}, REFERENCES, metrics=QUICK)
    assert scores["images"] == 2
    assert [str(each.message).rpartition(": ")[2] for each in said] == ["9.", "2.", "3."]
    with pytest.raises(capswitch.CapswitchError, match="several captions for 1 images: 2"):
        pairs = [(1, "a dog"), (2, "a cat"), (2, "the cat")]
        capswitch.score([{"image_id": n, "caption": text} for n, text in pairs], REFERENCES)


def test_identical_systems_have_p_1():
    second = capswitch.score({"a": CAPTIONS, "b": CAPTIONS}, REFERENCES, metrics=QUICK)["b"]
    assert {second[key] for key in second if key.endswith("_p")} == {1}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", json.dumps([{"image_id": int(n), "caption": c} for n, c in CAPTIONS.items()])),
        ("a.json", json.dumps({"imgToEval": {n: {"caption": c} for n, c in CAPTIONS.items()}})),
        ("a.tsv", "".join(f"{n}\t{c}\r\n" for n, c in CAPTIONS.items())),
        ("a.txt", "".join(f"{n} {c}\n" for n, c in CAPTIONS.items())),
    ],
)
def test_each_format_of_captions_gives_the_same_scores(tmp_path, capsys, name, text):
    (tmp_path / name).write_text(text)
    (tmp_path / "truth.json").write_text(json.dumps(REFERENCES))
    asked = [
        "score",
        tmp_path / name,
        "--references",
        tmp_path / "truth.json",
        "--metrics",
        "cider",
    ]
    expected = capswitch.score(CAPTIONS, REFERENCES, metrics="cider")
    assert command_json(capsys, *asked) == expected
    assert f"{expected['cider']:.1f} (" in command(capsys, *asked).out


def test_file_names_are_not_mistaken_for_ids_that_are_one_off(tmp_path):
    images = [
        {"imgid": int(n) - 1, "filename": f"{n}.jpg", "sentences": [CAPTIONS[n]]} for n in CAPTIONS
    ]
    (tmp_path / "truth.json").write_text(json.dumps({"images": images}))
    (tmp_path / "mine.json").write_text(json.dumps(CAPTIONS))
    scored = capswitch.score(
        {"mine": f"{tmp_path}/mine.json"}, tmp_path / "truth.json", metrics=QUICK
    )
    assert (scored["mine"]["images"], scored["mine"]["rouge_l"]) == (3, 100)
