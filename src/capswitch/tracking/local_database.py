"""The study's own mlflow.db, which takes the runs unless MLFLOW_TRACKING_URI is set."""

import mlflow
import sqlalchemy
from mlflow.store.model_registry.dbmodels.models import SqlModelVersion
from mlflow.store.tracking.dbmodels.models import SqlExperiment, SqlLoggedModel, SqlRun

from capswitch.config.locations import study_folder
from capswitch.core.files import atomic

_ARTIFACT_PATHS = (
    SqlExperiment.artifact_location,
    SqlRun.artifact_uri,
    SqlLoggedModel.artifact_location,
    SqlModelVersion.storage_location,
)


def database_uri() -> str:
    """Return the URI of the study's database, which is created if need be."""
    path = study_folder() / "mlflow.db"
    if not path.exists():
        # MLflow cannot finish a database whose creation was cut short.
        with atomic(path) as scratch:
            mlflow.MlflowClient(f"sqlite:///{scratch}").search_experiments()
    return f"sqlite:///{path}"


def follow_the_study(experiment_id: str, artifact_location: str) -> None:
    """Point an experiment's artifacts at the study's present mlruns/ folder.

    MLflow stores absolute paths, which go stale when a study is moved or copied. Its client
    cannot change them, so this goes through its table classes.
    """
    ending = f"/mlruns/{experiment_id}"
    old, new = artifact_location, f"{study_folder()}{ending}"
    if old == new or not old.endswith(ending):
        return
    engine = sqlalchemy.create_engine(database_uri(), connect_args={"timeout": 60})
    with engine.begin() as connection:
        for column in _ARTIFACT_PATHS:
            is_below = (column == old) | column.startswith(f"{old}/", autoescape=True)
            moved = sqlalchemy.func.replace(column, old, new)
            update = sqlalchemy.update(column.class_).where(is_below).values({column: moved})
            connection.execute(update)
    engine.dispose()
