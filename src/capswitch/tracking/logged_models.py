"""Log each winner as a model that `mlflow.pyfunc.load_model` opens. It holds no code."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import mlflow
from mlflow.entities import LoggedModelOutput

from capswitch.core.digests import Digests, visible_files
from capswitch.core.errors import CapswitchError, some
from capswitch.core.files import read_document, write_document
from capswitch.provenance.records import Record
from capswitch.tracking import tags
from capswitch.tracking.blocks import Blocks, Listing
from capswitch.tracking.experiment import Experiment
from capswitch.tracking.run_views import ExportedMethod

_FILES = "files.json"  # in a logged model: its experiment, and the listing of its export's files
_LOADER = "capswitch.api.mlflow_model"  # logged models store this name
_CARD = "README.md"


def log_models(experiment: Experiment, parent_id: str, winners: dict[str, ExportedMethod]) -> None:
    """Give each winner, by its run's id, a model unless it has one. The parent lists them all."""
    client = experiment.client
    listings: dict[str, Listing] = {}  # so that an export is read once for all its methods
    model_ids = []
    for run_id, exported in winners.items():
        run = client.get_run(run_id)
        if tags.MODEL_URI not in run.data.tags:
            export = exported.export
            if export.job.id not in listings:
                listings[export.job.id] = _store_export(experiment, export)
            model = _log_model(experiment, run, exported, listings[export.job.id])
            client.log_outputs(run_id, [LoggedModelOutput(model.model_id, step=0)])
            experiment.set_tags(run, {tags.MODEL_URI: model.model_uri})
        model_ids.append(run.data.tags[tags.MODEL_URI].removeprefix("models:/"))
    listed = {output.model_id for output in client.get_run(parent_id).outputs.model_outputs}
    if new := [model_id for model_id in model_ids if model_id not in listed]:
        client.log_outputs(parent_id, [LoggedModelOutput(model_id, step=0) for model_id in new])


def _store_export(experiment: Experiment, export: Record) -> Listing:
    """Store the files that the export's job made, and return their listing."""
    folder = export.job.folder
    names = []
    for name in export.made:
        if (folder / name).is_dir():
            names += [str(Path(name, file)) for file in visible_files(folder / name)]
        else:
            names.append(name)
    listing = Blocks(experiment.client, experiment.id).store(folder, names)
    # Checked afterwards, as a run may have replaced the folder in the meantime.
    if altered := [path for path in export.altered(Digests()) if path.name != _CARD]:
        raise CapswitchError(f"{some(altered)} has been changed. Run `snakemake` to make it again.")
    return listing


def _log_model(experiment: Experiment, run: Any, exported: ExportedMethod, listing: Listing) -> Any:
    """Return a new logged model for the run, which captions by the run's method."""
    client, run_id = experiment.client, run.info.run_id
    params = {key: value for key, value in run.data.params.items() if "." not in key}
    logged = client.create_logged_model(experiment.id, params["method"], run_id, params=params)
    description = mlflow.models.Model(run_id=run_id, model_id=logged.model_id)
    options: dict[str, Any] = {
        "method": exported.method,
        "detail": exported.detail,
        "device": "auto",
        "plugins": [],
    }
    mlflow.pyfunc.add_to_model(description, _LOADER, model_config=options)
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        description.save(str(folder / "MLmodel"))
        write_document(folder / _FILES, "files", {"experiment": experiment.id, "files": listing})
        if _CARD in exported.export.made:  # the first release wrote none
            shutil.copyfile(exported.export.job.folder / _CARD, folder / _CARD)
        client.log_model_artifacts(logged.model_id, scratch)
    return client.finalize_logged_model(logged.model_id, "READY")


def restore_export(logged: Path, folder: Path) -> None:
    """Write the export behind a logged model's own folder into `folder`."""
    stored = read_document(logged / _FILES, "files")
    Blocks(mlflow.MlflowClient(), stored["experiment"]).restore(stored["files"], folder)
