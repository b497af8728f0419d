"""The real MLflow, written by real runs."""

import base64
import filecmp
import json
import os
import shutil
import signal
import socket
import sys
from collections import Counter
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import mlflow
import pandas as pd
import pytest
from PIL import Image

from capswitch import CapswitchError
from capswitch.provenance.records import all_records
from capswitch.tracking.run_views import model_views
from capswitch.tracking.tracker import open_mirror

from studies import Study, client_of, runs_of, wait_for


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


@contextmanager
def serving(study, port, command=("ui",)):
    study.environment["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    with (study.root / "server.log").open("w") as log:
        server = study.start("mlflow", *command, "--port", str(port), "--workers", "1", stdout=log)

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


@pytest.fixture
def use_store(monkeypatch):
    """Return what points MLflow's own functions at a study's database, or at a server."""

    def use(study, uri=None):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri or f"sqlite:///{study.folder}/mlflow.db")

    return use


def current_views():
    records = all_records()
    jobs = {job_id: record.job for job_id, record in records.items()}
    return list(model_views(jobs, records, live=False))


def names_of(runs):
    return sorted(run.info.run_name for run in runs)


def winners_of(client):
    return [run for run in runs_of(client)[1] if run.data.tags["selected"] == "true"]


def stored_test_captions(study, method):
    """Return the study's test pictures, and the captions that it scored for them."""
    folder = study.results / "decode_test" / "att2in-seed0"
    cell = json.loads((folder / "selection.json").read_text())["chosen"][method]
    entries = json.loads((folder / f"{cell}.json").read_text())
    pictures = sorted(map(str, study.data.glob("images/test-*.png")))
    return pictures, [entry["caption"] for entry in entries]


def test_every_combination_has_one_run_and_earlier_winners_stay(tracked):
    printed = tracked.run("capswitch", "track")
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
        for score in ("cider", "r_at_1", "unique_1"):
            of_parent = parent.data.metrics[f"{row['split']}/{row['method']}/{score}"]
            assert of_parent == pytest.approx(float(row[score]), abs=1e-4)
    link = f"/#/experiments/{parent.info.experiment_id}/runs?viewStateShareKey=best"
    assert f"mlflow ui, then http://127.0.0.1:5000{link}" in printed
    saved = client.get_experiment_by_name("smoke").tags["mlflow.sharedViewState.best"]
    view = json.loads(json.loads(saved)["state"])
    listed = client.search_runs(
        [parent.info.experiment_id], view["searchFilter"], order_by=[f"{view['orderByKey']} DESC"]
    )
    best = max(float(row["r_at_1"]) for row in tracked.summary() if row["split"] == "val")
    assert (len(listed), listed[0].data.metrics["val/r_at_1"]) == (5, pytest.approx(best))

    # The same model again, with one more cell and then one fewer.
    tracked.set({"finetune.lr": [0.01, 0.1]})
    tracked.run("snakemake", "--forcerun", "rl", "--until", "score_val")
    assert [run.info.run_id for run in runs_of(client)[0]] == [parent.info.run_id]
    assert len(client.get_metric_history(parent.info.run_id, "rl/val_cider")) == len(curve)
    tracked.set({"finetune.lr": [0.1]})
    assert link in tracked.run("snakemake")
    parents, now = runs_of(client)
    after, before = sorted(parents, key=lambda run: run.info.run_id == parent.info.run_id)
    assert names_of(parents) == ["att2in seed 0", "finetune.lr=0.1: att2in seed 0"]
    assert before.data.metrics == parent.data.metrics
    assert (before.data.params["chosen.sft"], after.data.params["chosen.sft"]) == (
        "lr=0.01",
        "lr=0.1",
    )
    new = [run for run in now if run.info.run_id not in {old.info.run_id for old in children}]
    assert len(now) == 8 and len(winners_of(client)) == 8
    assert names_of(new) == [
        f"finetune.lr=0.1: {cell} att2in"
        for cell in ("sft 1e-1", "wft 1e-1 β′=1", "wft_bp 1e-1 β′=1")
    ]
    assert {run.data.tags["mlflow.parentRunId"] for run in new} == {after.info.run_id}
    assert Counter(run.data.tags["current"] for run in now) == {"true": 5, "false": 3}
    commit = tracked.run("git", "rev-parse", "HEAD").strip()
    for run in (after, *new):
        assert run.data.tags["mlflow.source.git.commit"] == commit
        assert run.data.tags["mlflow.source.git.dirty"] == "true"
        assert "finetune.lr=[0.1]" in run.data.tags["uncommitted"].split()

    # The weights of both have the same blocks, and the new models add only their classifiers.
    stored = {path.read_bytes() for path in tracked.folder.glob("mlruns/*/blocks/*")}
    weights = (tracked.results / "export" / "att2in-seed0" / "weights.safetensors").read_bytes()
    files = (path for path in tracked.folder.glob("mlruns/**/*") if path.is_file())
    assert weights in stored and sum(path.read_bytes() == weights for path in files) == 1
    tracked.run("capswitch", "track")
    assert list(map(len, runs_of(client))) == [2, 8]
    assert len(client.search_logged_models([parent.info.experiment_id])) == 4 + 3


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


def test_an_experiment_in_dvcs_own_copy_is_named_by_its_change_and_leaves_a_model(
    tracked, use_store
):
    tracked.commit()
    with tracked.watching() as worked:
        output = tracked.run("dvc", "exp", "run", "--temp", "-S", "select.min_cider_share=0.1")
    assert not worked
    assert "summary: done in" in output
    assert not any(f"{stage}/att2in-seed0: done in" in output for stage in ("ce", "rl"))
    (parent,), children = runs_of(client_of(tracked))
    assert parent.info.run_name == "select.min_cider_share=0.1: att2in seed 0"
    assert parent.data.tags["dvc_experiment"] in output
    assert len(children) == 5
    (winner,) = (run for run in children if run.data.params["method"] == "wft_bp")
    pictures, captions = stored_test_captions(tracked, "wft_bp")
    use_store(tracked)
    assert mlflow.pyfunc.load_model(winner.data.tags["model_uri"]).predict(pictures) == captions


def test_two_studies_on_one_store_share_no_run_and_a_renamed_one_keeps_its_own(
    tracked, tmp_path, monkeypatch
):
    uri = f"sqlite:///{tmp_path}/shared.db"
    client = client_of(tracked, uri)
    client.create_experiment("smoke", artifact_location=str(tmp_path / "artifacts"))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)

    def run_ids_after_tracking(study):
        monkeypatch.chdir(study.folder)
        open_mirror("smoke").show(current_views())
        return {run.info.run_id for runs in runs_of(client) for run in runs}

    first = run_ids_after_tracking(tracked)
    second = run_ids_after_tracking(tracked.copy(tmp_path / "colleague"))
    assert (len(first), len(second - first)) == (6, 6)
    assert run_ids_after_tracking(Study(tracked.root.rename(tmp_path / "renamed"))) == second


def test_mlflow_sends_no_telemetry(tracked):
    del tracked.environment["MLFLOW_DISABLE_TELEMETRY"]
    script = (
        "from capswitch.tracking.tracker import open_mirror; open_mirror('smoke');"
        "import json, os; print(json.dumps(dict(os.environ)))"
    )
    environment = json.loads(tracked.run(sys.executable, "-c", script).splitlines()[-1])
    assert environment["MLFLOW_DISABLE_TELEMETRY"] == "true"


def test_the_report_each_reranked_cell_and_each_winners_model_are_logged(
    complete, tmp_path, use_store
):
    study = complete.copy(tmp_path / "tracked")
    study.run("capswitch", "track")
    client = client_of(study)
    (parent,), children = runs_of(client)
    path = client.download_artifacts(parent.info.run_id, "report.html", str(tmp_path))
    assert filecmp.cmp(path, study.results / "report" / "report.html", shallow=False)
    reranked = [run.data for run in children if run.data.params["method"] == "reranked"]
    assert sorted("test/cider" in run.metrics for run in reranked) == [False] * 3 + [True]

    # A registered model follows a study that has moved, and needs nothing of results/.
    use_store(study)
    with_model = (run.data for run in children if "model_uri" in run.data.tags)
    uris = {run.params["method"]: run.tags["model_uri"] for run in with_model}
    assert len(parent.outputs.model_outputs) == len(uris)
    mlflow.register_model(uris["wft_bp"], "captioner")
    study = Study(study.root.rename(tmp_path / "moved"))
    study.run("capswitch", "track")
    methods = ("rl", "wft_bp", "reranked", "distilled")
    methods += ("partial_off_policy", "partial_off_policy+sft")
    expected = {method: stored_test_captions(study, method) for method in methods}
    shutil.rmtree(study.results)
    use_store(study)
    for method, (pictures, captions) in expected.items():
        assert mlflow.pyfunc.load_model(uris[method]).predict(pictures) == captions, method

    pictures, captions = expected["wft_bp"]
    model = mlflow.pyfunc.load_model("models:/captioner/1")
    contents = [Path(picture).read_bytes() for picture in pictures]
    encoded = [base64.b64encode(content).decode() for content in contents]
    table = pd.DataFrame({"id": range(8), "image": encoded})
    for given in (contents, table, list(map(Image.open, pictures))):
        assert model.predict(given) == captions
    assert model.predict(pictures[0]) == captions[:1]
    with pytest.raises(CapswitchError, match=r"'absent\.png' is no picture\. Check the path"):
        model.predict(["absent.png"])
    generic = mlflow.pyfunc.load_model(uris["wft_bp"], model_config={"detail": 0.0})
    assert generic.predict(pictures) == expected["rl"][1]
    assert not list(study.folder.glob("mlruns/**/*.p[yk]*"))


@pytest.mark.full
def test_a_model_on_a_server_is_registered_and_served(tracked, tmp_path, use_store):
    port, model_port = free_port(), free_port()
    store = ("--backend-store-uri", f"sqlite:///{tmp_path}/server.db")
    with serving(tracked, port, ("server", *store, "--artifacts-destination", str(tmp_path / "a"))):
        uri = tracked.environment["MLFLOW_TRACKING_URI"] = f"http://127.0.0.1:{port}"
        assert f"Compare runs: {uri}/#/experiments/1/runs?" in tracked.run("capswitch", "track")
        winners = winners_of(client_of(tracked, uri))
        (winner,) = (run for run in winners if run.data.params["method"] == "wft")
        use_store(tracked, uri)
        mlflow.register_model(winner.data.tags["model_uri"], "captioner")
        pictures, captions = stored_test_captions(tracked, "wft")
        shutil.rmtree(tracked.results)

        def ask(body):
            address = f"http://127.0.0.1:{model_port}/invocations"
            request = Request(
                address, json.dumps(body).encode(), {"Content-Type": "application/json"}
            )
            return json.load(urlopen(request))["predictions"]

        command = ("models", "serve", "-m", "models:/captioner/1", "--env-manager", "local")
        with serving(tracked, model_port, command):
            encoded = [base64.b64encode(Path(path).read_bytes()).decode() for path in pictures]
            records = [{"image": text} for text in encoded]
            assert ask({"inputs": encoded}) == captions
            assert ask({"inputs": records}) == captions
            assert ask({"dataframe_records": records}) == captions
            with pytest.raises(HTTPError) as refusal:
                ask({"inputs": pictures})
            assert b"in base64" in refusal.value.read()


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
    (view,) = current_views()
    mirror, asked = open_mirror("smoke", "birds"), []
    client_class = mlflow.MlflowClient
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(client_class, "log_artifact", lambda *_: 1 / 0)
        mirror.show([view])
    (parent,), children = runs_of(client := client_of(study))
    assert sum("test/cider" in run.data.metrics for run in children) > 5
    assert parent.inputs.dataset_inputs[0].dataset.name == "birds"

    longer = replace(view.parent, points=[*view.parent.points, ("ce/loss", 998, 0.6)])
    mirror.show([replace(view, parent=longer)])
    with monkeypatch.context() as patch:
        patch.setattr(client_class, "get_metric_history", lambda *a: asked.append(a) or [])
        longer = replace(longer, points=[*longer.points, ("ce/loss", 999, 0.5)])
        mirror.show([replace(view, parent=longer)])
        open_mirror("smoke").show([replace(view, parent=longer, report="another")])
    assert not asked
    steps = [point.step for point in client.get_metric_history(parent.info.run_id, "ce/loss")]
    assert 999 in steps and len(steps) == len(set(steps))
    table = client.load_table(parent.info.experiment_id, "examples.json")
    assert len(table) == 8
    assert {"picture", "file", "references", "rl", "wft_bp"} <= set(table)
    assert table["picture"][0]["type"] == "image"
