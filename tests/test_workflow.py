"""The real snakemake and dvc, on a finished study."""

import json
import os
import re
import sys

import pandas as pd
import pytest
from pycocotools.coco import COCO

from capswitch.core.machine import cpu_count

from studies import STAGES, differing


def test_the_summary_has_every_cell_on_validation_and_the_chosen_on_test(finished):
    summary = pd.read_csv(finished.results / "summary.csv")
    assert list(summary.columns[:10]) == [
        *("model", "method", "base", "decoder", "split", "seed", "selected"),
        *("lr", "beta_prime", "settings"),
    ]
    for split in ("val", "test"):
        rows = summary[summary["split"] == split]
        assert list(rows["method"]) == ["ce", "rl", "sft", "wft", "wft_bp"]
        assert rows[["unique_1", "cider", "bleu_4", "rouge_l", "r_at_1"]].notna().all(axis=None)
    assert summary["meteor"].isna().all()
    printed = (finished.root / "snakemake.txt").read_text()
    assert re.search(r"att2in +wft_bp", printed)
    assert "results/summary.csv" in printed


def test_test_captions_load_as_coco_results(finished):
    path = finished.results / "decode_test" / "att2in-seed0" / "rl.json"
    truth = COCO()
    truth.dataset = {"info": {}, "images": [{"id": f"test-{n:05}"} for n in range(8)]}
    truth.createIndex()
    assert len(truth.loadRes(str(path)).anns) == 8


def test_after_snakemake_dvc_repro_does_no_work_and_git_is_clean(finished, complete):
    assert (complete.root / "dvc_worked.txt").read_text() == ""
    assert (finished.root / "dvc_worked.txt").read_text() == ""
    tracked = finished.run("git", "ls-files").split()
    assert not [name for name in tracked if name.startswith(("results", "logs", ".snakemake"))]
    assert not list(finished.results.rglob("*.p[kt]*"))


def test_a_dry_run_imports_neither_torch_nor_mlflow(study):
    study.set({"rl.lr": 0.5})
    output = study.run(sys.executable, "-X", "importtime", "-m", "snakemake", "--dry-run")
    imported = set(re.findall(r"\| +(\S+)$", output, re.MULTILINE))
    assert "capswitch.pipeline.launcher" in imported
    assert not {"torch", "mlflow"} & imported
    assert re.search(r"^finetune +1$", output, re.MULTILINE)


def test_a_bad_parameter_stops_the_run_before_any_job(study):
    study.set({"decode.beam_sise": 3})
    assert "Did you mean 'beam_size'?" in study.run("snakemake", fails=True)
    assert (study.results / "summary.csv").exists()


def test_without_git_on_one_core_the_weights_are_those_of_eight(finished, tmp_path):
    def weights(cores):
        study = finished.copy(tmp_path / cores)
        for name in (".git", ".dvc"):
            (study.folder / name).rename(study.root / name)
        study.set({"threads": 2, "architectures.att2in.hidden_size": 200, "ce.epochs": 1})
        study.run("snakemake", "--cores", cores, "--until", "ce", cold=True)
        record = study.record("ce/att2in-seed0")
        assert record["notes"]["threads"] == 2
        return record["made"]

    assert weights("1") == weights("8")


def test_with_auto_threads_each_job_uses_the_cpus_that_snakemake_gave_it(study):
    study.set({"threads": "auto", "finetune.lr": [0.02]})
    output = study.run("snakemake", "--cores", "8", "--until", "decode_test")
    expected = {"finetune": max(1, cpu_count() // 2), "decode_test": cpu_count()}
    for stage, threads in expected.items():
        assert study.record(f"{stage}/att2in-seed0")["notes"]["threads"] == min(threads, 8)
        claimed = re.search(rf"rule {stage}:.*?local_cpus=(\d+)", output, re.DOTALL)[1]
        assert int(claimed) == min(threads, 8)


@pytest.mark.parametrize("gpus", [0, 1])
def test_eight_cores_never_crowd_the_cpus_or_a_gpu(study, gpus):
    stage = study.site / "capswitch" / "stages" / "ce.py"
    stage.write_text(
        f"{stage.read_text()}\n"
        "import time\n"
        "def run(params, task):\n"
        "    (task.out / 'weights.safetensors').touch()\n"
        "    task.notes['span'] = [time.time(), time.sleep(0.5) or time.time()]\n"
    )
    tool = study.root / "nvidia-smi"
    tool.write_text("#!/bin/sh\n" + "echo 'GPU 0: a card'\n" * gpus)
    tool.chmod(0o755)
    study.environment["PATH"] = f"{study.root}{os.pathsep}{study.environment['PATH']}"
    study.environment.pop("CUDA_VISIBLE_DEVICES", None)
    study.edit_source("pipeline/early_checks.py", "if fault:", "if False:")  # the card is not real
    study.set({"seed": [1, 2, 3, 4]})
    study.run("snakemake", "--cores", "8", "--until", "ce")
    spans = [study.record(f"ce/att2in-seed{seed}")["notes"]["span"] for seed in range(1, 5)]
    together = max(sum(a <= start < b for a, b in spans) for start, _ in spans)
    assert together <= (gpus or cpu_count())


def test_dvc_shows_the_pipeline_and_compares_an_experiment(study):
    assert {"plan", "features", "rl", "report"} <= set(
        re.findall(r"\w+", study.run("dvc", "dag", "--dot"))
    )
    with study.watching() as worked:
        study.run("dvc", "exp", "run", "-S", "decode.max_steps=2")
    assert "decode_val" in worked
    assert not worked & set(STAGES[: STAGES.index("decode_val")])

    def ask(*command):
        return json.loads(study.run("dvc", *command, "--json"))

    assert ask("params", "diff")["params.yaml"]["decode.max_steps"]["new"] == 2
    assert "decode.max_steps" in study.run("dvc", "exp", "show", "--only-changed", "--csv")
    assert "wft_bp.r_at_1" in study.run("dvc", "metrics", "show")
    assert "att2in-seed0.rl.cider" in ask("metrics", "diff")["results/summary/metrics.json"]
    plots = ask("plots", "diff")["data"]
    assert len(plots) == 5
    for (plot,) in plots.values():
        assert {point["rev"] for point in plot["content"]["data"]["values"]} == {
            "HEAD",
            "workspace",
        }


def test_push_then_pull_restores_a_finished_study_in_a_fresh_clone(finished, study):
    study.run("dvc", "remote", "add", "--default", "store", str(study.root / "store"))
    study.commit()
    study.run("dvc", "push")
    first = study.folder.rename(study.root / "first")
    study.folder.mkdir()
    study.run("git", "clone", str(first), ".")
    study.run("dvc", "pull")
    assert differing(study.outputs(), finished.outputs()) == []
    assert "Nothing to be done" in study.run("snakemake")


def test_a_rule_of_the_users_own_gets_the_current_table(study):
    with (study.folder / "Snakefile").open("a") as file:
        file.write(
            "rule mine:\n    input: 'results/summary.csv'\n    output: 'mine.csv'\n"
            "    shell: 'cp {input} {output}'\n"
        )
    for decoder in ("beam", "greedy"):
        study.set({"decode.decoder": decoder})
        study.run("snakemake", "mine")
        assert set(pd.read_csv(study.folder / "mine.csv")["decoder"]) == {decoder}
