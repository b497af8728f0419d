"""The saved view in MLflow's UI that lists every winner, and the way there."""

import json
import time
from urllib.parse import urlsplit

from capswitch.tracking import tags
from capswitch.tracking.identity import HEADLINE

_NAME = "best"
VIEW_TAG = f"mlflow.sharedViewState.{_NAME}"  # an experiment's tag, as the UI's own saved views are
_RUN_NAME = "attributes.`Run Name`"
_LOCAL_UI = "http://127.0.0.1:5000"


def view_state(*, is_shared: bool) -> str:
    """Return the view: ranked on validation, with each test score beside its validation score."""
    scores = [f"metrics.`{split}/{score}`" for score in HEADLINE for split in ("val", "test")]
    attributes = ["attributes.`Models`", *(["attributes.`User`"] if is_shared else [])]
    columns = [*scores, *attributes, f"tags.`{tags.CHANGES}`", f"tags.`{tags.UNCOMMITTED}`"]
    state = {
        "searchFilter": f'tags.{tags.SELECTED} = "true"',
        "orderByKey": "metrics.`val/r_at_1`",
        "orderByAsc": False,
        "selectedColumns": columns,
        "columnOrder": [_RUN_NAME, *columns],  # only a column that is listed here gets its width
        # The usual 190 pixels would cut off a name after its label.
        "columnWidths": {_RUN_NAME: 440} | dict.fromkeys(scores, 112),
    }
    created = int(1000 * time.time())
    return json.dumps({"name": "Which is best?", "createdAt": created, "state": json.dumps(state)})


def directions(tracking_uri: str | None, experiment_id: str) -> str:
    """Return the view's address, after the command that starts the UI if there is no server."""
    # Without that type, the UI's menu is about traces, and lacks the models.
    query = f"viewStateShareKey={_NAME}&workflowType=machine_learning"
    page = f"/#/experiments/{experiment_id}/runs?{query}"
    if not tracking_uri:
        return f"mlflow ui, then {_LOCAL_UI}{page}"
    address = urlsplit(tracking_uri)
    if address.scheme not in ("http", "https"):
        return f'mlflow ui --backend-store-uri "$MLFLOW_TRACKING_URI", then {_LOCAL_UI}{page}'
    host = address.netloc.rpartition("@")[2]  # without a password
    return f"{address.scheme}://{host}{address.path.rstrip('/')}{page}"
