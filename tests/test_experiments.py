"""The walk-through in docs/experiments.md, by its own code blocks."""

import ast
import json
import re
import sys

import pytest

from capswitch.config.loading import flatten, parse_yaml

from helpers import CHECKOUT

PAGE = (CHECKOUT / "docs" / "experiments.md").read_text()
PLUGIN, *SCRIPT = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
(SETTINGS,) = re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL)
COMMANDS = re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)
LIST_RUNS = "print(runs.to_json(orient='records', date_format='iso'))"


def test_its_plugin_is_that_of_the_guide():
    assert PLUGIN in (CHECKOUT / "docs" / "plugins.md").read_text()


@pytest.mark.full
def test_the_walk_through_ends_with_the_winners_captions(study):
    study.set({"tracking.enabled": True, "tracking.experiment": "scenes"})
    (study.folder / "self_retrieval.py").write_text(PLUGIN)
    study.set(flatten(parse_yaml(SETTINGS, "the page")))
    baseline, sweep, track = (study.run("bash", "-ec", commands) for commands in COMMANDS)
    assert "flatter self_retrieval" in baseline
    assert "http://127.0.0.1:5000/" in track
    trained = re.findall(r"\b(features|retriever|listener|ce|rl|retrain)\b\S*: done in", sweep)
    assert trained == ["retrain", "retrain"]

    pictures = sorted(map(str, (study.data / "images").glob("test-*")))
    script = re.sub(r'\["results/data/\S+"\]', repr(pictures), "\n".join([*SCRIPT, LIST_RUNS]))
    *_, captions, listed = study.run(sys.executable, "-c", script, cold=True).splitlines()
    runs = json.loads(listed)
    assert sorted(run["params.weight"] for run in runs) == ["0.1", "0.3", "1.0"]
    assert len({run["tags.mlflow.runName"] for run in runs}) == 3
    assert len({run["metrics.rl/reward_retrieval"] for run in runs}) == 3
    winner = runs[0]
    assert winner["metrics.val/r_at_1"] == max(run["metrics.val/r_at_1"] for run in runs)

    if experiment := winner["tags.dvc_experiment"]:
        study.run("dvc", "exp", "apply", experiment)
    name = f"self_retrieval-weight{winner['params.weight']}"
    (decoded,) = study.results.glob(f"decode_test/att2in-seed0/{name}.json")
    expected = [entry["caption"] for entry in json.loads(decoded.read_text())]
    assert ast.literal_eval(captions) == expected
