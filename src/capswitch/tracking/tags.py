"""The names of the tags that more than one module reads or writes."""

# MLflow's own
NAME = "mlflow.runName"
PARENT = "mlflow.parentRunId"
DESCRIPTION = "mlflow.note.content"
COMMIT = "mlflow.source.git.commit"
DIRTY = "mlflow.source.git.dirty"

# For users: docs/tracking.md describes these.
CHANGES = "changes"
CURRENT = "current"
DATA = "data_digest"
EXPERIMENT = "dvc_experiment"
MODEL_URI = "model_uri"
SELECTED = "selected"
UNCOMMITTED = "uncommitted"
WEIGHTS = "weights_digest"
NONE = "none"  # the value of a tag or parameter if there is nothing to list

# For finding runs again
PLUGINS = "capswitch.plugins"  # the digest of the plug-ins that a training runs
POINTS = "capswitch.points"  # the digest of the points that have been logged
RUN = "capswitch.run"  # a parent's model and seed, such as 'att2in-seed0'
STUDY = "capswitch.study"  # the id of the study that owns the run
UNSETTLED = "capswitch.unsettled"  # on an old parent, until it is known which winners it shows
WORKSPACE = "capswitch.workspace"  # the digest of the machine and folder that wrote last
