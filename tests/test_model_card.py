"""Model cards, read by the Hub's own parser, and the upload command of docs/sharing.md."""

import re
import shlex
import shutil
from dataclasses import replace
from types import SimpleNamespace

import pandas as pd
import pytest
from huggingface_hub import HfApi, ModelCard
from huggingface_hub.cli.hf import app as hf_command
from huggingface_hub.utils import filter_repo_objects
from markdown_it import MarkdownIt

import capswitch
from capswitch.metrics.columns import Column
from capswitch.report.card_snippets import chat_snippet
from capswitch.report.estimates import Row
from capswitch.report.formats import markdown_list
from capswitch.report.model_card import Card, export_card, transformers_card
from capswitch.stages.shared.cautions import read_cautions

from helpers import CHECKOUT, code_of_card, printed_by
from mock_hub import go_offline

RUN = "att2in-seed0"
OBJECTIVE = "partial_off_policy"


@pytest.mark.parametrize(
    ("export", "unswitched", "default"),
    [(RUN, "rl", "wft_bp"), (f"{RUN}-{OBJECTIVE}", OBJECTIVE, f"{OBJECTIVE}+wft_bp")],
)
def test_a_card_has_the_reports_scores_and_intervals(complete, export, unswitched, default):
    card = ModelCard.load(complete.results / "export" / export / "README.md")
    estimates = pd.read_csv(complete.results / "summary" / "estimates.csv")
    estimates = estimates.set_index(["method", "score"])
    for method, argument in ((unswitched, "detail=0"), (default, 'method="wft_bp", the default')):
        cider = estimates.loc[method, "cider"]
        assert (
            f"| {argument} | {cider['mean']:.1f} ({cider.low:.1f} to {cider.high:.1f})" in card.text
        )
    on_hub = {result.metric_type: result.metric_value for result in card.data.eval_results}
    assert on_hub.keys() >= {"cider", "r_at_1"}
    for score, value in on_hub.items():
        assert value == pytest.approx(estimates.loc[default, score]["mean"], abs=0.051)
    assert (card.data.pipeline_tag, card.data.license) == ("image-to-text", None)


def test_a_card_has_the_datas_name_the_cautions_and_no_path(complete):
    text = (complete.results / "export" / RUN / "README.md").read_text()
    assert "| Data | photos |\n| Images | 40 train, 8 val, 8 test |" in text
    assert "| wFT, BP decoding | learning rate 0.01, β′ 1 |" in text
    assert str(complete.root) not in text and "{" not in text
    of_study = [each.text for each in read_cautions(complete.results / "summary") if not each.run]
    assert any("flatter reranked" in caution for caution in of_study)
    assert all(markdown_list([caution]) in text for caution in of_study)
    other = (complete.results / "export" / f"{RUN}-{OBJECTIVE}" / "README.md").read_text()
    assert "then with Partial off-policy" in other
    assert re.search(r"\| Partial off-policy[^|]* \| epsilon", other)


def test_the_cards_code_runs_on_what_the_manual_uploads(complete, tmp_path, monkeypatch):
    def upload_folder(_api, *, folder_path, path_in_repo, ignore_patterns, **_):
        folder = complete.folder / folder_path
        names = (str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())
        for name in filter_repo_objects(names, ignore_patterns=ignore_patterns):
            copy = tmp_path / path_in_repo / name
            copy.parent.mkdir(exist_ok=True)
            shutil.copy(folder / name, copy)

    go_offline(monkeypatch)
    monkeypatch.setattr(HfApi, "create_repo", lambda _, **options: SimpleNamespace(**options))
    monkeypatch.setattr(HfApi, "upload_folder", upload_folder)
    monkeypatch.chdir(complete.folder)
    manual = (CHECKOUT / "docs" / "sharing.md").read_text()
    hf_command(shlex.split(re.search("^hf (upload .*)", manual, re.M)[1]), standalone_mode=False)
    assert not [*tmp_path.glob(".*"), *tmp_path.glob("record.json")]

    picture = shutil.copy(complete.data / "images" / "test-00000.png", tmp_path / "picture.jpg")
    model = capswitch.load(complete.results / "export" / RUN)
    expected = [*model.caption(picture), *model.caption(picture, detail=0)]
    assert printed_by(code_of_card(tmp_path), tmp_path) == expected


@pytest.mark.parametrize("write", [export_card, transformers_card])
@pytest.mark.parametrize("text", ["no", "a: [b](c) <i> | *d* #e\n---\nlicense: mit\n```\n# 'f\""])
def test_a_users_text_stays_text_in_yaml_markdown_and_code(write, text):
    row = Row("pretrained", 0, "rl", None, {"cider": Column(1.0, "signature")})
    plain = Card(
        lineage={"model": "pretrained", "base": "someone/model", "prompt": "x"},
        data_name="x",
        base_on_hub="someone/model",
        unswitched=row,
        methods={"sft": row._replace(method="sft")},
        default="sft",
        facts={"Prompt": "x"},
        method_settings={"sft": {"lr": 0.1}},
        cautions=["x"],
    )
    awkward = replace(plain, data_name=text, facts={"Prompt": text}, cautions=[text])
    card = ModelCard(write(awkward, chat_snippet(text, 5, has_template=True)))
    assert card.data.eval_results[0].dataset_name == " ".join(text.split())
    assert (card.data.license, card.data.base_model) == (None, "someone/model")
    assert f"\nprompt = {text!r}\n" in card.text

    def tags(markdown):
        return re.findall(r"</?\w+", MarkdownIt().enable("table").render(markdown))

    assert tags(card.text) == tags(ModelCard(write(plain, "")).text)
