"""The real MLflow, written by real runs."""

import filecmp
import json
import os
import signal
import socket
import sys
from collections import Counter
from contextlib import contextmanager, suppress
from dataclasses import replace
from urllib.request import urlopen

import pytest

from capswitch.provenance.records import all_records
from capswitch.tracking.mirror import Mirror
from capswitch.tracking.run_views import model_views

from studies import client_of, runs_of, wait_for


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


@contextmanager
def serving(study, port):
    study.environment["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    with (study.root / "server.log").open("w") as log:
        server = study.start("mlflow", "ui", "--port", str(port), "--workers", "1", stdout=log)

    def answers():
        with suppress(OSError):
            return urlopen(f"http://127.0.0.1:{port}/health").status == 200

    try:
        wait_for(answers, server, pause=0.2)
        yield
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


@pytest.fixture
def tracked(study):
    study.set({"tracking.enabled": True})
    return study


def test_every_combination_has_one_run_however_often_it_is_made(tracked):
    tracked.run("capswitch", "track")
    client = client_of(tracked)
    (parent,), children = runs_of(client)
    assert (parent.info.run_name, parent.info.status) == ("att2in seed 0", "FINISHED")
    assert parent.data.params["rl.lr"] == "0.001"
    assert parent.data.metrics["seconds/ce"] > 0
    curve = client.get_metric_history(parent.info.run_id, "rl/val_cider")
    assert [point.step for point in curve] == [0, 5, 10]
    by_method = {run.data.params["method"]: run for run in children}
    assert by_method["wft_bp"].info.run_name == "wft_bp 1e-2 β′=1 att2in"
    for row in tracked.summary():
        run = by_method[row["method"]].data
        assert run.metrics[f"{row['split']}/cider"] == pytest.approx(float(row["cider"]), abs=1e-4)
        assert (run.tags["selected"], run.tags["device"]) == ("true", parent.data.tags["device"])
        assert run.tags["fingerprint"] and run.tags["data_digest"]
        assert "val-00000.png: " in run.tags["mlflow.note.content"]

    # The same model again, with one more cell and then one fewer.
    tracked.set({"finetune.lr": [0.01, 0.1]})
    tracked.run("snakemake", "--forcerun", "rl")
    tracked.set({"finetune.lr": [0.1]})
    tracked.run("snakemake")
    parents, now = runs_of(client)
    assert [run.info.run_id for run in parents] == [parent.info.run_id]
    assert len(client.get_metric_history(parent.info.run_id, "rl/val_cider")) == len(curve)
    assert {run.info.run_id for run in children} < {run.info.run_id for run in now}
    assert sorted(run.data.tags["selected"] for run in now) == ["false"] * 3 + ["true"] * 5
    assert {row["lr"] for row in tracked.summary()} == {"", "0.1"}
    commit = tracked.run("git", "rev-parse", "HEAD").strip()
    assert parents[0].data.tags["mlflow.source.git.commit"] == commit


def test_curves_arrive_live_and_a_killed_run_ends_and_is_continued(tracked):
    tracked.set({"ce.epochs": 1_000_000})
    client = client_of(tracked)

    def parent_is(status):
        parents = [run for run in runs_of(client)[0] if "ce/loss" in run.data.metrics]
        return [run for run in parents if run.info.status == status]

    running = []
    for _ in range(2):
        with (tracked.root / "run.log").open("w") as log:
            process = tracked.start("snakemake", stdout=log)
        try:
            running += wait_for(lambda: parent_is("RUNNING"), process, pause=0.5)
        finally:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        wait_for(lambda: parent_is("KILLED"), pause=0.5)
    (parent,), _ = runs_of(client)
    assert [run.info.run_id for run in running] == [parent.info.run_id] * 2
    steps = [point.step for point in client.get_metric_history(parent.info.run_id, "ce/loss")]
    assert len(steps) == len(set(steps))


@pytest.mark.parametrize("jobs", [3, pytest.param(8, marks=pytest.mark.full)])
def test_parallel_jobs_on_a_new_database_all_log(tracked, jobs):
    seeds = list(range(1, jobs + 1))
    tracked.set({"seed": seeds, "ce.epochs": 1})
    tracked.run("snakemake", "--cores", "8", "--resources", "local_cpus=8", "--until", "ce")
    parents, _ = runs_of(client_of(tracked))
    assert sorted(int(run.data.params["seed"]) for run in parents) == seeds
    assert all("ce/loss" in run.data.metrics for run in parents)


def run_while_the_server_is_down(tracked):
    """Return the port on which the study expects its server."""
    port = free_port()
    tracked.environment["MLFLOW_TRACKING_URI"] = f"http://127.0.0.1:{port}"
    assert "capswitch track" in tracked.run("snakemake", "--forcerun", "summary")
    return port


def test_a_server_that_is_down_stops_nothing(tracked):
    run_while_the_server_is_down(tracked)
    assert len(tracked.summary()) == 10
    assert not (tracked.folder / "mlflow.db").exists()


@pytest.mark.full
def test_a_server_that_was_down_catches_up_later(tracked):
    port = run_while_the_server_is_down(tracked)
    uri = tracked.environment.pop("MLFLOW_TRACKING_URI")
    with serving(tracked, port):
        tracked.environment["MLFLOW_TRACKING_URI"] = uri
        tracked.run("capswitch", "track")
        assert len(runs_of(client_of(tracked, uri))[1]) == 5
    # The server was given no store, so this is what a bare `mlflow ui` shows.
    assert len(runs_of(client_of(tracked))[1]) == 5


def test_an_experiment_in_dvcs_own_copy_logs_to_the_studys_database(tracked):
    tracked.commit()
    with tracked.watching() as worked:
        output = tracked.run("dvc", "exp", "run", "--temp", "-S", "select.min_cider_share=0.1")
    assert not worked
    assert "summary: done in" in output
    assert not any(f"{stage}/att2in-seed0: done in" in output for stage in ("ce", "rl"))
    assert len(runs_of(client_of(tracked))[1]) == 5


def test_mlflow_sends_no_telemetry(tracked):
    del tracked.environment["MLFLOW_DISABLE_TELEMETRY"]
    script = (
        "from capswitch.tracking.mirror import Mirror; Mirror('smoke');"
        "import json, os; print(json.dumps(dict(os.environ)))"
    )
    environment = json.loads(tracked.run(sys.executable, "-c", script).splitlines()[-1])
    assert environment["MLFLOW_DISABLE_TELEMETRY"] == "true"


def test_the_report_and_each_reranked_cell_are_logged(complete, tmp_path):
    study = complete.copy(tmp_path / "tracked")
    study.run("capswitch", "track")
    client = client_of(study)
    (parent,), children = runs_of(client)
    path = client.download_artifacts(parent.info.run_id, "report.html", str(tmp_path))
    assert filecmp.cmp(path, study.results / "report" / "report.html", shallow=False)
    reranked = [run.data for run in children if run.data.params["method"] == "reranked"]
    assert sorted("test/cider" in run.metrics for run in reranked) == [False] * 3 + [True]


@pytest.mark.parametrize("has_report", [False, pytest.param(True, marks=pytest.mark.full)])
def test_each_dvc_experiment_keeps_its_own_winners_and_report(tracked, has_report):
    if has_report:
        tracked.set({"report.enabled": True})
        tracked.run("dvc", "repro")
    else:
        tracked.run("capswitch", "track")
    tracked.commit()
    client = client_of(tracked)

    def shown():
        parents, children = runs_of(client)
        reports = {run.info.run_name: run.data.tags.get("capswitch.report") for run in parents}
        winners = (run.data for run in children if run.data.tags["selected"] == "true")
        return reports, Counter(
            (run.tags.get("dvc_experiment"), run.params["decode.beam_size"]) for run in winners
        )

    (baseline,) = shown()[0].values()
    tracked.run("dvc", "exp", "run", "-n", "beam3", "-S", "decode.beam_size=3")
    reports, winners = shown()
    assert reports["att2in seed 0"] == baseline
    assert (reports["beam3: att2in seed 0"] != baseline) == has_report
    assert winners == {(None, "2"): 5, ("beam3", "3"): 5}
    tracked.run("capswitch", "track")  # the study now holds that experiment's results
    assert shown() == (reports, winners)


def test_a_failed_upload_costs_no_scores_and_a_history_is_read_once(
    complete, tmp_path, monkeypatch
):
    study = complete.copy(tmp_path / "tracked")
    monkeypatch.chdir(study.folder)
    records = all_records()
    (view,) = model_views(
        {job_id: record.job for job_id, record in records.items()}, records, live=False
    )
    mirror, asked = Mirror("smoke", "birds"), []
    client_class = mirror.mlflow.MlflowClient
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(client_class, "log_artifact", lambda *_: 1 / 0)
        mirror.show([view])
    (parent,), children = runs_of(client := client_of(study))
    assert sum("test/cider" in run.data.metrics for run in children) > 5
    assert parent.inputs.dataset_inputs[0].dataset.name == "birds"

    with monkeypatch.context() as patch:
        patch.setattr(client_class, "get_metric_history", lambda *a: asked.append(a) or [])
        longer = replace(view.parent, points=[*view.parent.points, ("ce/loss", 999, 0.5)])
        mirror.show([replace(view, parent=longer)])
        Mirror("smoke").show([replace(view, parent=longer, report="another")])
    assert not asked
    steps = [point.step for point in client.get_metric_history(parent.info.run_id, "ce/loss")]
    assert 999 in steps and len(steps) == len(set(steps))
    table = client.load_table(parent.info.experiment_id, "examples.json")
    assert len(table) == 8
    assert {"picture", "file", "references", "rl", "wft_bp"} <= set(table)
    assert table["picture"][0]["type"] == "image"
