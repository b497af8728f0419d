"""What a user should know of valid parameters, before a run and beside its results."""

from collections.abc import Iterator

from capswitch.config.schema import Params
from capswitch.core.registry import OBJECTIVES
from capswitch.switch.selection import SEES_OTHER_PICTURES


def remarks(params: Params) -> Iterator[str]:
    """Yield a sentence for each setting that is ignored, or whose results are easy to misread."""
    trained = [method for method in params.comparisons.methods if method in OBJECTIVES]
    if params.base and trained:
        yield f"Left out, as base brings no CE model to start from: {', '.join(trained)}."
    absent = [name for name in params.comparisons.switch_on if name not in ("ce", *trained)]
    if trained and absent:
        yield f"No switch goes on {', '.join(absent)}: comparisons.methods does not list it."
    if (
        params.wants_sets
        and params.rerank.enabled
        and params.rerank.beam_size < params.diversity.captions
    ):
        yield "The sets of reranked are smaller than the others. Raise rerank.beam_size."
    yield from _on_objectives(params, trained)
    yield from _on_our_methods(params)
    yield from _on_the_paper(params)


def remarks_on_export(params: Params, objective: str | None) -> list[str]:
    """Return those on one export's scores: an objective's, or with None the RL model's."""
    own = _on_objectives(params, [objective]) if objective else _on_our_methods(params)
    return [*own, *_on_the_paper(params)]


def _on_objectives(params: Params, objectives: list[str]) -> Iterator[str]:
    with_listener = [method for method in objectives if _learns_from_listener(params, method)]
    if with_listener and params.evaluate.retriever is None and not params.base:
        methods = ", ".join(with_listener)
        yield f"The retriever's R@K columns flatter {methods}, trained with the listener."


def _on_our_methods(params: Params) -> Iterator[str]:
    if params.rerank.enabled and params.evaluate.retriever is None:
        if "judge" in params.evaluate.metrics:
            advice = "The judge's do not."
        else:
            advice = "For a fair R@K, add judge to evaluate.metrics."
        flattered = "reranked and distilled" if params.distil.enabled else "reranked"
        yield (
            f"The retriever's R@K columns flatter {flattered}, whose listener shares that model's "
            f"features and training data. {advice}"
        )
    if params.contrastive.enabled:
        yield SEES_OTHER_PICTURES


def _on_the_paper(params: Params) -> Iterator[str]:
    papers_setup = {
        "its detector features (features.path)": params.features.path,
        "its retriever, VSE++ (evaluate.retriever)": params.evaluate.retriever,
    }
    missing = [description for description, path in papers_setup.items() if not path]
    if params.data.name == "coco" and missing:
        yield f"These numbers are not comparable with the paper's, without {' and '.join(missing)}."


def _learns_from_listener(params: Params, method: str) -> bool:
    """Return whether the listener is this method's reward, or stands in for its reward model."""
    needs = OBJECTIVES[method].needs
    stands_in = "reward_model" in needs and params.comparisons.reward_model == "listener"
    return "listener" in needs or stands_in
