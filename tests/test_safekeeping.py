"""A run keeps what is the user's, takes no needless room, and explains what is damaged."""

import io
import json
import os
import random

import pandas as pd
import pytest

from capswitch.config.loading import load_params
from capswitch.core.digests import Digests, file_digest
from capswitch.core.errors import CapswitchError
from capswitch.pipeline.launcher import read_plan

from helpers import command
from studies import Study

RUN = "att2in-seed0"


def test_a_rerun_keeps_the_users_own_files_and_drops_ours(complete, tmp_path):
    study = complete.copy(tmp_path / "copy")
    places = ["report/notes.txt", "report/tables/mine.tex", "summary/old/a.csv", "report/.hidden"]
    places += [f"decode_test/{RUN}/sets/mine.json", f"export/{RUN}/notes.txt"]
    for place in places:
        (study.results / place).parent.mkdir(exist_ok=True)
        (study.results / place).write_text(place)
    assert "All results are current" in study.run("capswitch", "plan")
    study.set({"rerank.enabled": False, "distil.enabled": False, "comparisons.methods": ["top_k"]})
    study.run("snakemake")
    assert [(study.results / place).read_text() for place in places] == places
    assert not [
        *study.results.glob("decode_test/*/sets/reranked*"),
        *study.results.glob("report/*/claims*"),
    ]
    assert "All results are current" in study.run("capswitch", "plan")


def test_a_study_of_format_1_keeps_them_too(warm_starts, tmp_path):
    study = Study.of_format_1(tmp_path, "finished")
    study.set({"tracking.enabled": False})
    (notes := study.results / "report" / "tables" / "notes.txt").parent.mkdir(exist_ok=True)
    notes.write_text("mine")
    study.run("snakemake")
    assert notes.read_text() == "mine"


def test_after_dvc_repro_no_third_copy_is_left(finished):
    spares = [path for path in (finished.results / ".spares").rglob("*") if path.is_file()]
    assert [path for path in spares if path.stat().st_nlink == 1] == []


def damage(value, chance):
    """One value somewhere inside becomes another."""
    if not isinstance(value, dict) or not value or chance.random() < 0.2:
        return chance.choice([None, 7, "x", [], [1], {}, {"a": 1}])
    key = chance.choice(list(value))
    rest = {name: value[name] for name in value if name != key}
    return rest if chance.random() < 0.2 else rest | {key: damage(value[key], chance)}


def test_a_damaged_record_or_cache_gives_a_message_or_is_made_again(inside):
    chance, refused = random.Random(0), 0
    records = sorted(inside.results.glob("[!.]*/**/record.json"))
    for _ in range(25):
        path = chance.choice(records)
        whole = path.read_text()
        path.write_text(json.dumps(damage(json.loads(whole), chance)))
        try:
            read_plan()
        except CapswitchError as error:
            refused += "record.json" in str(error)
        path.write_text(whole)
    assert refused > 10
    for cache in ("[", "[1]", "null", '{"params.yaml": 7}', '{"params.yaml": [[]]}'):
        (inside.folder / ".capswitch" / "digests.json").write_text(cache)
        assert Digests().file("params.yaml") == file_digest("params.yaml")


def test_odd_values_give_no_traceback(inside, capsys):
    assert "~data/x does not exist" in command(capsys, "check", "~data/x", fails=True).out
    assert "~data/x" in command(capsys, "init", "a", "--set=data.path=~data/x", fails=True).err
    for text in ("2024-13-45", "2024-01-02"):
        (inside.folder / "params.yaml").write_text(f"tracking:\n  experiment: {text}\n")
        assert load_params().tracking.experiment == text
    (inside.folder / "params.yaml").write_text("seed: !!int x\n")
    assert "params.yaml" in command(capsys, "plan", fails=True).err


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"columns": ["bleu_1"]}, "add bleu_1 to evaluate.metrics"),
        ({"columns": ["cidr"]}, "Did you mean 'cider'"),
        ({"rows": ["wft-bp"]}, "Did you mean 'wft_bp'"),
        ({"rows": ["updown/rl"]}, "'updown' is not in models"),
        ({"labels": {"reranker": "A"}}, "Did you mean 'reranked'"),
    ],
)
def test_a_fault_in_the_papers_table_is_named_before_any_job(inside, table, message):
    with pytest.raises(CapswitchError, match=message):
        load_params(overrides={"report": {"table": table}}, as_text=False)


def test_check_names_a_gpu_that_torch_cannot_use(study):
    if pytest.importorskip("torch").cuda.is_available():
        pytest.skip("this machine's GPU works")
    tool = study.root / "nvidia-smi"
    tool.write_text("#!/bin/sh\necho 'GPU 0: a card'; echo 'CUDA Version: 12.4'\n")
    tool.chmod(0o755)
    study.environment["PATH"] = f"{study.root}{os.pathsep}{study.environment['PATH']}"
    study.environment.pop("CUDA_VISIBLE_DEVICES", None)
    said = study.run("capswitch", "check", fails=True)
    assert "which PyTorch cannot use" in said and "CUDA 12.4" in said
    assert "A run could not start" in said
    study.set({"device": "cpu"})
    assert "Device:     cpu" in (said := study.run("capswitch", "check"))
    assert "CANNOT" not in said


def test_a_study_runs_on_parquet_with_its_pictures_inside(study):
    images = json.loads((study.data / "dataset_scenes.json").read_text())["images"]
    (folder := study.root / "hub").mkdir()
    for split in ("train", "val", "test"):
        rows = [
            {
                "image": {
                    "bytes": (study.data / "images" / n["filename"]).read_bytes(),
                    "path": n["filename"],
                },
                "caption": [each["raw"] for each in n["sentences"]],
            }
            for n in images
            if n["split"] == split
        ]
        pd.DataFrame(rows).to_parquet(folder / f"{split}-00000-of-00001.parquet")
    before = pd.read_csv(io.BytesIO(study.outputs()["summary.csv"]))
    study.set({"data.path": "../hub"})
    study.run("snakemake")
    pd.testing.assert_frame_equal(pd.read_csv(study.results / "summary.csv"), before)
