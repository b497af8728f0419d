"""From parameters to all the jobs of a study."""

from collections.abc import Callable, Iterator
from pathlib import Path

from capswitch.errors import CapswitchError
from capswitch.files import read_document
from capswitch.models import ARCHITECTURES, PRETRAINED
from capswitch.pipeline.aid_jobs import OUR_CLIP, add_listener
from capswitch.pipeline.comparison_methods import traits
from capswitch.pipeline.data_jobs import add_data_jobs
from capswitch.pipeline.digests import digest_of
from capswitch.pipeline.graph import Graph, Input
from capswitch.pipeline.locations import is_hugging_face, user_path
from capswitch.pipeline.model_jobs import add_run
from capswitch.pipeline.run_jobs import Run
from capswitch.pipeline.schema import Params
from capswitch.pipeline.scoring_jobs import add_human, add_scorers
from capswitch.training import RETRAININGS

# Stages that some parameters leave without a job.
OPTIONAL_STAGES = (
    *("retriever", "matcher", "listener", "ce", "dial"),
    *("aids", "retrain", "compare", "diagnosis", "report"),
)


def add_study(graph: Graph, rests_on_pin: Callable[[str], bool]) -> None:
    params = graph.params
    inputs = add_data_jobs(graph)
    scoring = add_scorers(graph, inputs)
    if params.rerank.enabled:
        add_listener(graph, inputs)
    runs = [Run(graph, inputs, model, seed) for model in _models(params) for seed in params.seed]
    for run in runs:
        add_run(run, scoring)
    add_human(graph, scoring["test"])

    names = [run.name for run in runs]
    own = {"runs": names, "pinned": [name for name in names if rests_on_pin(name)]}
    own["remarks"] = list(_remarks(params))
    needs = graph.of_stages("ce", "rl", "score_val", "dial", "decode_test", "score_test")
    needs |= graph.of_stages("retrain", "compare")
    summary = graph.add("summary", "summary:summarise", own, needs, copies=["summary.csv"])
    if params.report.enabled:
        read: dict[str, Input] = {"summary": summary, "corpus": graph.jobs["corpus"]}
        read |= graph.of_stages("decode_test", "score_test", "export", "diagnosis")
        read |= graph.of_stages("score_val", "dial", "compare")
        # The page prints these jobs' parameters, so it is stale even where their results are not.
        kept = {"methods", "switch_on", *params.comparisons.methods}
        compared = params.comparisons.model_dump(include=kept, exclude_none=True)
        shown = digest_of([job.fingerprint for job in graph.jobs.values()])
        graph.add("report", "report:report", own | {"shown": shown, "comparisons": compared}, read)


def _models(params: Params) -> list[str]:
    if params.base is None:
        return params.models
    if is_hugging_face(params.base):
        return list(PRETRAINED)
    described = Path(str(user_path(params.base)), "model.json")
    if not described.is_file():
        raise CapswitchError(
            f"{described.parent} is no model's folder. Set base to one that `capswitch import` "
            "or a study's export has made, or to a Hugging Face captioner."
        )
    architecture = read_document(described, "captioner")["settings"]["architecture"]
    if architecture in PRETRAINED:
        raise CapswitchError(f"Set base to {described.parent / 'transformers'}, not its parent.")
    if architecture not in ARCHITECTURES:
        raise CapswitchError(f"{described}: '{architecture}' is not known. Upgrade capswitch.")
    return [architecture]


def _remarks(params: Params) -> Iterator[str]:
    trained = [method for method in params.comparisons.methods if method in RETRAININGS]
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
    heard = [method for method in trained if _learns_from_listener(params, method)]
    if heard and params.evaluate.retriever is None and not params.base:
        yield f"The retriever's R@K columns flatter {', '.join(heard)}, trained with the listener."
    if params.rerank.enabled and params.evaluate.retriever is None:
        judged = "judge" in params.evaluate.metrics
        yield (
            "The retriever's R@K columns flatter reranked, whose listener shares that model's "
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
    needs = traits(method)["NEEDS"]
    stands_in = "reward_model" in needs and params.comparisons.reward_model == OUR_CLIP
    return "listener" in needs or stands_in
