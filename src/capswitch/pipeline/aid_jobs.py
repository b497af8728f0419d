"""The jobs that prepare what a method NEEDS. One serves every model, seed and setting."""

from collections.abc import Mapping

from capswitch.pipeline.graph import Graph, Input
from capswitch.pipeline.job import Job


def add_listener(graph: Graph, inputs: Mapping[str, Input]) -> Job:
    training = graph.words | {"listener": graph.params.listener.model_dump()}
    return graph.add("listener", "listener:train_listener", training, inputs)


def add_aid(graph: Graph, inputs: Mapping[str, Input], name: str) -> tuple[Job, dict[str, str]]:
    """Return the job, and the models behind it as a result's settings name them."""
    raise NotImplementedError
