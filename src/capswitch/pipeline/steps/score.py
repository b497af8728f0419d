"""Stages `score_val` and `score_test`: every metric for every decoded system."""

import json

from capswitch.files import read_document, write_document
from capswitch.metrics import METRICS
from capswitch.metrics.evaluation import Evaluation
from capswitch.models.retriever import Retriever
from capswitch.pipeline.job import Task
from capswitch.pipeline.steps.inputs import Inputs
from capswitch.progress import progress_bar
from capswitch.tables import resolve

_SAMPLES = 5


def score(task: Task) -> None:
    inputs, folder = Inputs(task), task.input("captions")
    decoded = read_document(folder / "systems.json", "systems")
    retriever = inputs.model(Retriever, "retriever")
    evaluation = Evaluation(inputs.split(decoded["split"], retriever), retriever)
    scorers = [resolve(METRICS, name)(evaluation) for name in METRICS]
    scored = {}
    with progress_bar(task.job.id, len(decoded["systems"]), unit="system") as bar:
        for name, system in decoded["systems"].items():
            results = json.loads((folder / f"{name}.json").read_bytes())
            by_image = {str(result["image_id"]): result["caption"] for result in results}
            captions = [by_image[example.id] for example in evaluation.split.examples]
            scores = {key: value for scorer in scorers for key, value in scorer(captions).items()}
            scored[name] = {"system": system, "scores": scores, "samples": results[:_SAMPLES]}
            bar.update()
    write_document(task.out / "scores.json", "scores", {"systems": scored})
