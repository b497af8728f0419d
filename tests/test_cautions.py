"""One list of cautions reaches the closing table, the report, MLflow and the model cards."""

import html
import json
from dataclasses import replace
from types import SimpleNamespace

import pandas as pd

from capswitch.core.files import write_document
from capswitch.provenance.records import all_records
from capswitch.report.formats import markdown_list
from capswitch.stages.shared.cautions import (
    Caution,
    base_cautions,
    empty_model_cautions,
    read_cautions,
    read_findings,
    write_cautions,
)
from capswitch.stages.summary import _printed_cautions
from capswitch.tracking.run_texts import model_description
from capswitch.tracking.run_views import model_views

from studies import client_of, runs_of

RUN = "att2in-seed0"
PARAGRAPH = " ".join(["and the light is pale and cold over the far bank"] * 4)


def lengthen_test_references(study):
    path = study.data / "dataset_scenes.json"
    document = json.loads(path.read_text())
    for image in document["images"]:
        if image["split"] == "test":
            for sentence in image["sentences"]:
                sentence["raw"] = f"{sentence['raw'].rstrip('.')} {PARAGRAPH}"
    path.write_text(json.dumps(document))


def model_view():
    records = all_records()
    (view,) = model_views({name: records[name].job for name in records}, records, live=False)
    return view.parent


def test_every_reader_of_a_study_gets_its_cautions(study):
    lengthen_test_references(study)
    study.set({"report.enabled": True, "tracking.enabled": True, "vocabulary.max_words": 7})
    closing = study.run("snakemake").partition("Test split, each method's")[2]
    cautions = [caution.text for caution in read_cautions(study.results / "summary")]
    findings = read_findings(study.results / "corpus")
    (cut,) = (text for text in cautions if "max_words" in text)
    assert findings
    assert cautions[: len(findings)] == findings

    page = html.unescape((study.results / "report" / "report.html").read_text())
    top_of_page = page.partition("<table>")[0]
    (parent,), _ = runs_of(client_of(study))
    assert parent.data.tags["cautions"] == str(len(cautions))
    for text in cautions:
        assert text in top_of_page
        assert f"\n    {text}\n" in parent.data.tags["mlflow.note.content"]
    export = study.results / "export" / RUN
    card = (export / "README.md").read_text()
    for text in (*findings, cut):
        assert f"- {text}\n" in closing
        assert markdown_list([text]) in card
    pictures = "training_pictures.safetensors"
    assert (export / pictures).read_bytes() == (study.results / "corpus" / pictures).read_bytes()

    # The captions are far shorter than these references.
    assert f"- {RUN}, ce: CIDEr is low from length alone" in closing
    assert "Length also decides that of rl, sft, wft, wft_bp." in closing
    assert closing.count(" 0.0* ") == 5
    assert f"- {RUN}, rl: CIDEr is low from length alone" in card
    assert card.count("length penalty)") == 4 and "type: cider" not in card
    assert "cannot be tested on CIDEr (0.0 and 0.0)" in top_of_page
    estimates = pd.read_csv(study.results / "summary" / "estimates.csv")
    sft = estimates[estimates["method"] == "sft"].set_index("score")
    assert sft["p"][["cider", "r_at_1"]].isna().tolist() == [True, False]
    tables = study.results / "report" / "tables"
    assert (tables / "paired.md").read_text().count("no test (length penalty)") == 4
    for name in ("main.md", "comparisons.md", "custom.tex"):
        assert (tables / name).read_text().count("length penalty)") == 5


def test_mlflow_follows_the_list_and_the_run_stays_the_same(inside):
    before = model_view()
    listed = [Caution("All."), Caution("This run.", RUN), Caution("Another.", "updown-seed0")]
    write_cautions(inside.results / "summary", listed)
    corpus = all_records()["corpus"]
    original = ("corpus.json", "images.json", "names.json", "vocabulary.json")
    without_findings = replace(corpus, made={name: corpus.made[name] for name in original})
    after = model_view()
    assert after.params == before.params
    assert after.tags["data_digest"] == without_findings.digest
    assert after.tags["cautions"] == "2"
    description = after.tags["mlflow.note.content"]
    assert description.startswith("Cautions:\n\n    All.\n    This run.\n\nValidation captions:")

    (inside.results / "summary" / "record.json").unlink()
    findings = read_findings(inside.results / "corpus")
    assert model_view().tags["cautions"] == str(len(findings))


def test_a_corpus_that_stored_no_findings_has_none(tmp_path):
    assert read_findings(tmp_path) == []


def test_a_model_that_says_nothing_gets_a_caution(tmp_path):
    for captions, count in ((["", "", "a"], 1), (["a dog", "a"], 0)):
        results = [{"image_id": image, "caption": text} for image, text in enumerate(captions)]
        (tmp_path / "rl.json").write_text(json.dumps(results))
        assert len(list(empty_model_cautions(tmp_path))) == count


def test_a_doubtful_import_as_base_gets_a_caution_without_its_path(tmp_path):
    write_document(tmp_path / "model.json", "captioner", {"settings": {"unit_regions": None}})
    job = SimpleNamespace(lineage={"base": "folder:1234"})
    context = SimpleNamespace(place={"folder:1234": str(tmp_path)}.get)
    (caution,) = base_cautions(SimpleNamespace(job=job, context=context, history={}))
    assert "norm_att_feat" in caution
    assert str(tmp_path) not in caution


def test_a_users_text_stays_text_in_markdown():
    items = ["# <img src=x>\n\n[a](b).png", "1. _a_ **b** max_words"]
    assert markdown_list(items).splitlines() == [
        r"- \# &lt;img src=x> \[a\](b).png",
        r"- 1\. \_a\_ \*\*b\*\* max_words",
    ]
    assert model_description(["a\n\n<b>.png"], "") == "Cautions:\n\n    a <b>.png"


def test_a_long_list_fits_in_mlflow_and_under_the_closing_table():
    description = model_description(["word " * 100] * 50, "Validation captions:")
    assert len(description) <= 5000
    assert description.endswith("There are more in the report.\n\nValidation captions:")
    of_runs = [Caution(f"Seed {seed}.", f"att2in-seed{seed}") for seed in range(20)]
    lines = _printed_cautions([*of_runs, Caution("The data.")])
    assert lines[2] == "- The data."
    assert lines[-2:] == [
        "- Seed 7.",
        "- And 12 more about single runs, in results/summary/warnings.json.",
    ]
