"""R@K: how often a caption finds its own image among all those of the split."""

from collections.abc import Iterator, Sequence

from capswitch.metrics.columns import Column, Columns
from capswitch.metrics.evaluation import Evaluation, ImageTextModel, System, Unavailable
from capswitch.metrics.ranking import DEPTHS, own_ranks, unit


def recalls(
    evaluation: Evaluation, systems: Sequence[System], model: ImageTextModel, signature: str
) -> Iterator[Columns]:
    paths = evaluation.images or [None] * len(evaluation.examples)
    images = unit(model.embed_images(evaluation.ids, paths))
    for system in systems:
        distinct = {caption: n for n, caption in enumerate(dict.fromkeys(system.captions))}
        embedded = model.embed_captions(list(distinct))
        ranks, cosines = own_ranks(embedded, images, [distinct[each] for each in system.captions])
        columns = {f"r_at_{depth}": Column.mean(ranks < depth, signature) for depth in DEPTHS}
        yield columns | {"cosine": Column.mean(cosines, signature)}


def retrieval(evaluation: Evaluation, systems: Sequence[System]) -> Iterator[Columns]:
    if evaluation.retriever is None:
        raise Unavailable("it needs a study's retriever. Outside a study, use judge.")
    name, model = evaluation.retriever
    return recalls(evaluation, systems, model, evaluation.signature(model=name))
