"""R@K by a pretrained image-text model that has no part in training, reranking or selection."""

from collections.abc import Iterator, Sequence

from capswitch.metrics.columns import Columns
from capswitch.metrics.evaluation import Evaluation, System
from capswitch.metrics.image_text import PretrainedImageText
from capswitch.metrics.retrieval import recalls


def judge(evaluation: Evaluation, systems: Sequence[System]) -> Iterator[Columns]:
    model = PretrainedImageText(evaluation, "judge_model")
    for columns in recalls(evaluation, systems, model, evaluation.signature(model=model.label)):
        yield {f"judge_{name}": column for name, column in columns.items()}
