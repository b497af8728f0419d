"""Snakemake's habits, on the real Snakemake."""

import json
import re
import zipfile
from pathlib import Path

import pytest
from dvc.utils.serialize import load_yaml

from capswitch.config import schema
from capswitch.config.loading import flatten
from capswitch.pipeline.launcher import read_plan
from capswitch.provenance.execution import run_stage
from capswitch.stages import CONCLUSIONS, VERSIONS
from capswitch.stages.shared.task import Task

from helpers import CHECKOUT
from studies import BASE_STAGES, OPTIONAL_WORK

RUN = "att2in-seed0"
WEIGHTS = f"results/rl/{RUN}/weights.safetensors"


def add_rule(study, source, target):
    with (study.folder / "Snakefile").open("a") as file:
        file.write(f"rule:\n    input: {source!r}\n    output: {target!r}\n")
        file.write("    shell: 'cp {input} {output}'\n")


def scheduled(study, *arguments):
    table = study.run("snakemake", "--dry-run", *arguments).partition("Job stats")[2]
    return set(re.findall(r"^(\w+) +\d+$", table, re.MULTILINE)) - {"total", "default"}


def test_a_users_rules_get_new_weights_and_captions_after_a_change(study):
    captions = f"results/decode_test/{RUN}/rl.json"
    copies = {WEIGHTS: "mine.safetensors", captions: "mine.json"}
    copies[f"results/rl/{RUN}/curve.json"] = f"results/export/{RUN}.curve"
    for source, target in copies.items():
        add_rule(study, source, target)
    study.run("snakemake", *copies.values())
    before = {source: (study.folder / source).read_bytes() for source in copies}
    study.set({"rl.lr": 0.003, "decode.max_steps": 3})
    study.run("snakemake", *copies.values())
    assert study.rl_changed_the_weights()
    for source, target in copies.items():
        assert before[source] != (study.folder / source).read_bytes()
        assert (study.folder / target).read_bytes() == (study.folder / source).read_bytes()
    assert "Nothing to be done" in study.run("snakemake", *copies.values())


def test_the_manuals_rule_follows_a_methods_captions_to_another_cell(study):
    manual = (CHECKOUT / "docs" / "workflow.md").read_text()
    with (study.folder / "Snakefile").open("a") as file:
        file.write(re.search(r"(?s)```python\n(rule longest_caption.*?)```", manual)[1])
    stable = study.results / "summary" / "captions" / RUN / "wft_bp.json"
    decoded = study.results / "decode_test" / RUN
    before = (decoded / "wft_bp-lr0.01-beta_prime1.0.json").read_bytes()
    assert stable.read_bytes() == before
    target = study.folder / "mine" / f"{RUN}.txt"
    study.run("snakemake", f"mine/{RUN}.txt")
    old_longest = target.read_text()

    study.set({"finetune.lr": [0.1], "decode.max_steps": 2})
    study.run("snakemake", "--until", "finetune")
    assert not stable.exists()
    study.run("snakemake", f"mine/{RUN}.txt")
    assert stable.read_bytes() == (decoded / "wft_bp-lr0.1-beta_prime1.0.json").read_bytes()
    longest = max((each["caption"] for each in json.loads(stable.read_text())), key=len)
    assert target.read_text() == f"{longest}\n" != old_longest


def test_every_tested_method_has_its_captions_or_sets_under_its_name(complete):
    decoded = complete.results / "decode_test" / RUN
    cells = json.loads((decoded / "selection.json").read_text())["chosen"]
    stable = complete.results / "summary" / "captions" / RUN
    files = list(stable.rglob("*.json"))
    tested = {row["method"] for row in complete.summary() if row["split"] == "test"}
    assert {file.stem for file in files} == tested
    assert (stable / "sets" / "rl+top_k.json") in files
    for file in files:
        source = decoded / file.relative_to(stable).with_name(f"{cells[file.stem]}.json")
        assert file.read_bytes() == source.read_bytes()


def test_a_file_or_an_export_is_a_target_that_runs_only_what_it_needs(study):
    study.set({"rl.lr": 0.003, "report.enabled": True})
    assert scheduled(study, WEIGHTS) == {"rl"}
    assert scheduled(study, "results/ce/att2in-seed7/weights.safetensors") == {"ce"}
    exporting = {"rl", "finetune", "decode_val", "score_val", "decode_test", "score_test", "export"}
    assert scheduled(study, f"results/export/{RUN}") == exporting
    assert scheduled(study, f"results/export/{RUN}/wft_bp.safetensors") > exporting
    assert scheduled(study, "results/report/tables/main.tex") > exporting | {"report"}
    assert scheduled(study, "--until", "finetune") == {"rl", "finetune"}
    assert scheduled(study, "--until", "listener", "matcher") == set()  # this study has neither


def test_a_file_that_its_job_does_not_make_is_an_error_that_lists_the_others(study):
    output = study.run("snakemake", f"results/decode_test/{RUN}/wft_bp.json", fails=True)
    assert re.search(r"There is no \S+wft_bp.json. Its job made: .*wft_bp-lr0.01", output)


def test_a_dry_run_gives_each_jobs_files_and_the_true_reason(study):
    study.set({"rl.lr": 0.003})
    before = study.outputs()
    output = study.run("snakemake", "--dry-run")
    job = re.search(r"^(local)?rule rl:\n(    .*\n)+", output, re.MULTILINE)[0]
    assert f"results/ce/{RUN}/weights.safetensors" in re.search("input: .*", job)[0]
    assert WEIGHTS in re.search("output: .*", job)[0]
    assert "Changed_rl.lr_from_0.001_to_0.003" in re.search("reason: .*", job)[0]
    assert study.outputs() == before


def test_the_graph_has_the_edges_of_the_rules(study):
    graph = study.run("snakemake", "--rulegraph")
    names = dict(re.findall(r'(\d+)\[label = "(\w+)"', graph))
    edges = {(names[a], names[b]) for a, b in re.findall(r"(\d+) -> (\d+)", graph)}
    assert {("ce", "rl"), ("rl", "finetune"), ("retriever", "score_val")} <= edges
    assert not {("retriever", "ce"), ("score_test", "decode_test")} & edges
    assert f"run: {RUN}" in study.run("snakemake", "--dag")


def test_snakemakes_report_has_our_tables_and_figures(complete, tmp_path):
    study = complete.copy(tmp_path / "copy")
    study.run("snakemake", "--report", "report.zip")
    names = {
        name.rpartition("/")[2] for name in zipfile.ZipFile(study.folder / "report.zip").namelist()
    }
    assert {"summary.csv", "main.tex", "trade_off-att2in.pdf", "report.html"} <= names
    assert (study.folder / "logs" / "rl" / f"{RUN}.tsv").read_text().startswith("s\t")


def test_a_snakefile_with_its_own_onstart_is_told_what_to_call(study):
    study.set({"select.min_cider_share": 0.1})
    with (study.folder / "Snakefile").open("a") as file:
        file.write("onstart:\n    print('mine')\n")
    assert "call launcher.start() in it" in study.run("snakemake", fails=True)


def test_resources_scale_with_the_study(study):
    def asked(*settings):
        output = study.run("snakemake", "--dry-run", "--forcerun", "rl", "--config", *settings)
        job = re.search(r"rule rl:\n(    .*\n)+", output)[0]
        assert "nodes=1" in job
        return [int(re.search(rf"\b{name}=(\d+)", job)[1]) for name in ("runtime", "mem_mb")]

    assert asked("seed=0") == [15, 4000]
    assert asked("data={name: coco, path: 'null'}", "rl={epochs: 20}") == [96 * 60, 16000]


def test_dvc_yaml_agrees_with_the_rules(inside):
    inside.set(OPTIONAL_WORK | {"comparisons.methods": ["cider_btw", "top_k"]})
    stages, plan = load_yaml(CHECKOUT / "dvc.yaml")["stages"], read_plan()
    del stages["plan"]
    outs = {name: [path for out in stages[name]["outs"] for path in out] for name in stages}
    owner = {path.removeprefix("results/"): name for name in outs for path in outs[name]}
    assert {job.stage for job in plan.jobs.values()} == {*VERSIONS, *CONCLUSIONS} - BASE_STAGES
    for job in plan.jobs.values():
        deps = stages[owner[job.stage]]["deps"]
        assert f"results/plan/{job.stage}.json" in deps
        for need in job.needs:
            assert f"results/{plan.jobs[need].stage}" in (*deps, *outs[owner[job.stage]])
    expected = set()
    for name in ("features", "rl"):  # each command makes its own outputs, and no later ones
        expected |= set(outs[name]) - {f"results/{stage}" for stage in BASE_STAGES}
        words = stages[name]["cmd"].split()
        if "--until" in words:
            made = {job.id for job in plan.jobs.values() if job.stage in words}
        else:
            records = plan._get_rule(words[1]).expand_input({})[0]
            made = {str(Path(record).parent.relative_to("results")) for record in records}
        for job in reversed(plan.jobs.values()):
            if job.id in made:
                made.update(job.needs)
        assert {f"results/{plan.jobs[job_id].stage}" for job_id in made} == expected


@pytest.mark.parametrize("job", ["retriever", "listener", f"ce/{RUN}", f"rl/{RUN}"])
def test_training_reads_every_key_that_its_rule_names(inside, tmp_path, monkeypatch, job):
    inside.set({"rerank.enabled": True})
    plan, read = read_plan(), set()

    def watched(section, key):
        read.add(key)
        return object.__getattribute__(section, key)

    monkeypatch.setattr(schema.Section, "__getattribute__", watched)
    run_stage(Task(plan.jobs[job], plan.context, tmp_path / "out"))
    keys = (key for key in flatten(plan.jobs[job].params) if not key.startswith("architectures"))
    assert {key.rpartition(".")[2] for key in keys} - read <= {"model"}
