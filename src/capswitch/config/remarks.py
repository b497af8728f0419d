"""What a user should know of valid parameters, before a run and beside its results."""

from collections.abc import Iterator

from capswitch.config.schema import Params
from capswitch.core.registry import OBJECTIVES


def remarks(params: Params) -> Iterator[str]:
    trained = [method for method in params.comparisons.methods if method in OBJECTIVES]
    if params.base and trained:
        yield f"Left out, as base brings no CE model to start from: {', '.join(trained)}."
    absent = [n for n in params.comparisons.switch_on if n not in ("ce", *trained)]
    if trained and absent:
        yield f"No switch goes on {', '.join(absent)}: comparisons.methods does not list it."
    if (
        params.wants_sets
        and params.rerank.enabled
        and params.rerank.beam_size < params.diversity.captions
    ):
        yield "The sets of reranked are smaller than the others. Raise rerank.beam_size."
    with_listener = [method for method in trained if _learns_from_listener(params, method)]
    if with_listener and params.evaluate.retriever is None and not params.base:
        methods = ", ".join(with_listener)
        yield f"The retriever's R@K columns flatter {methods}, trained with the listener."
    if params.rerank.enabled and params.evaluate.retriever is None:
        judged = "judge" in params.evaluate.metrics
        flattered = "reranked and distilled" if params.distil.enabled else "reranked"
        yield (
            f"The retriever's R@K columns flatter {flattered}, whose listener shares that model's "
            "features and training data. "
            + (
                "The judge's do not."
                if judged
                else "For a fair R@K, add judge to evaluate.metrics."
            )
        )
    wanted = {
        "its detector features (features.path)": params.features.path,
        "its retriever, VSE++ (evaluate.retriever)": params.evaluate.retriever,
    }
    lacking = [what for what, given in wanted.items() if not given]
    if params.data.name == "coco" and lacking:
        yield f"These numbers are not comparable with the paper's, without {' and '.join(lacking)}."


def _learns_from_listener(params: Params, method: str) -> bool:
    needs = OBJECTIVES[method].needs
    stands_in = "reward_model" in needs and params.comparisons.reward_model == "listener"
    return "listener" in needs or stands_in
