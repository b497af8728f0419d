"""Set up the metrics for one split of a study."""

from collections import Counter
from pathlib import Path

from capswitch.metrics.evaluation import Evaluation, ImageTextModel
from capswitch.metrics.own_retriever import OwnRetriever
from capswitch.metrics.trained import TrainedMatcher, TrainedRetriever
from capswitch.models.matcher import Matcher
from capswitch.models.retriever import Retriever
from capswitch.pipeline.digests import file_digest
from capswitch.pipeline.job import EMBEDDINGS
from capswitch.pipeline.steps.inputs import Inputs
from capswitch.pipeline.steps.pictures import pictures


def evaluation_of(inputs: Inputs, split: str) -> Evaluation:
    task, examples = inputs.task, inputs.corpus.split(split)
    needs, images, matcher = task.job.needs, None, None

    def trained(role: str) -> str:
        return f"own-{role}@{file_digest(task.input(role) / 'weights.safetensors')[:8]}"

    if "images" in needs:
        found = pictures(task.input("images"), task.context, (each.id for each in examples))
        images = [found.get(example.id) for example in examples]
    if "matcher" in needs:
        grounding = TrainedMatcher(inputs.model(Matcher, "matcher"), inputs.store, inputs.device)
        matcher = (trained("matcher"), grounding)
    retriever: tuple[str, ImageTextModel]
    if own := task.params["evaluate"].get("retriever"):
        retriever = (own, OwnRetriever(Path(task.context.places[own]), str(inputs.device)))
    else:
        model = inputs.model(Retriever, "retriever")
        retriever = (trained("retriever"), TrainedRetriever(model, inputs.store, inputs.device))
    return Evaluation(
        examples,
        tokenizer=task.job.lineage.get("vocabulary.tokenizer", "words"),
        training_counts=Counter(inputs.corpus.words("train")),
        images=images,
        settings={key: value for key, value in task.params["evaluate"].items() if key != "metrics"},
        places=task.context.places,
        cache=EMBEDDINGS,
        device=inputs.device.type,
        precision=task.params.get("precision", "float32"),
        retriever=retriever,
        matcher=matcher,
    )
