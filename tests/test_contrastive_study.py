"""The rows `contrastive` in a real study."""

import json

import numpy as np
import pandas as pd

import capswitch
from capswitch.data.features.store import FeatureStore
from capswitch.switch.selection import SEES_OTHER_PICTURES

from studies import client_of, runs_of

BASES = {"contrastive": "rl", "contrastive+wft_bp": "wft_bp"}


def test_a_finished_study_gains_both_rows_with_their_caution_and_trains_nothing(study, tmp_path):
    before = study.summary()
    study.set({"contrastive.enabled": True, "contrastive.detail": [0.125, 1.0]})
    study.set({"report.enabled": True, "report.sampled_images": 0, "tracking.enabled": True})
    with study.watching() as worked:
        printed = study.run("dvc", "repro")
    assert worked == {"compare", "decode_test", "score_test", "export", "summary", "report"}
    assert [row for row in study.summary() if row["method"] not in BASES] == before

    summary = pd.read_csv(study.results / "summary.csv")
    export = study.results / "export" / "att2in-seed0"
    model, store = capswitch.load(export), FeatureStore(study.results / "features" / "features.h5")
    for method, base in BASES.items():
        rows = summary[summary["method"] == method]
        assert list(rows["split"]) == ["val", "val", "test"] and set(rows["base"]) == {base}
        best = rows[:2].sort_values(["r_at_1", "cider"], ascending=False, kind="stable").iloc[0]
        assert rows.iloc[2]["settings"] == best["settings"]

        # The command groups and decodes by itself, and takes the chosen strength unasked.
        stored = study.results / "summary" / "captions" / "att2in-seed0" / f"{method}.json"
        results = json.loads(stored.read_text())
        files = [tmp_path / f"{result['image_id']}.npz" for result in results]
        for file in files:
            np.savez(file, feat=store.read(file.stem))
        captions = [result["caption"] for result in results]
        assert model.caption(files, method=method) == captions
        assert model.caption(files, 0, method=method) != captions
        chosen_detail = json.loads(best["settings"])["detail"]
        assert model.one_caption(None, method, None, None).settings["detail"] == chosen_detail

    report = study.results / "report"
    tables = [report / "tables" / f"{name}.md" for name in ("main", "paired", "custom")]
    for path in (*tables, report / "report.html", export / "README.md"):
        assert SEES_OTHER_PICTURES in path.read_text(), path
    assert SEES_OTHER_PICTURES in printed
    opening = (report / "report.html").read_text().partition(SEES_OTHER_PICTURES)[0]
    assert "contrastive" not in opening

    _, children = runs_of(client_of(study))
    cells = [run.data for run in children if run.data.params["method"] in BASES]
    assert len(cells) == 4
    assert {run.params["method"] for run in cells if "model_uri" in run.tags} == BASES.keys()
