"""From parameters to all the jobs of a study."""

from collections.abc import Callable, Iterator
from pathlib import Path

from capswitch.errors import CapswitchError
from capswitch.files import read_document
from capswitch.models import ARCHITECTURES
from capswitch.pipeline.data_jobs import add_data_jobs
from capswitch.pipeline.digests import digest_of
from capswitch.pipeline.graph import Graph, Input
from capswitch.pipeline.locations import user_path
from capswitch.pipeline.model_jobs import Run
from capswitch.pipeline.schema import Params
from capswitch.pipeline.scoring_jobs import add_human, add_scorers

# Stages that some parameters leave without a job.
OPTIONAL_STAGES = ("retriever", "matcher", "listener", "ce", "dial", "diagnosis", "report")


def add_study(graph: Graph, rests_on_pin: Callable[[str], bool]) -> None:
    params = graph.params
    inputs = add_data_jobs(graph)
    scoring = add_scorers(graph, inputs)
    if params.rerank.enabled:
        training = graph.words | {"listener": params.listener.model_dump()}
        graph.add("listener", "listener:train_listener", training, inputs)
    runs = [Run(graph, inputs, model, seed) for model in _models(params) for seed in params.seed]
    for run in runs:
        run.add_jobs(scoring)
    add_human(graph, scoring["test"])

    names = [run.name for run in runs]
    own = {"runs": names, "pinned": [name for name in names if rests_on_pin(name)]}
    own["remarks"] = list(_remarks(params))
    needs = graph.of_stages("ce", "rl", "score_val", "dial", "decode_test", "score_test")
    summary = graph.add("summary", "summary:summarise", own, needs, copies=["summary.csv"])
    if params.report.enabled:
        read: dict[str, Input] = {"summary": summary, "corpus": graph.jobs["corpus"]}
        read |= graph.of_stages("decode_test", "score_test", "export", "diagnosis")
        # The page prints these jobs' parameters, so it is stale even where their results are not.
        shown = digest_of([job.fingerprint for job in graph.jobs.values()])
        graph.add("report", "report:report", own | {"shown": shown}, read)


def _models(params: Params) -> list[str]:
    if params.base is None:
        return params.models
    described = Path(str(user_path(params.base)), "model.json")
    if not described.is_file():
        raise CapswitchError(
            f"{described.parent} is no model's folder. Set base to one that `capswitch import` "
            "or a study's export has made."
        )
    architecture = read_document(described, "captioner")["settings"]["architecture"]
    if architecture not in ARCHITECTURES:
        raise CapswitchError(f"{described}: '{architecture}' is not known. Upgrade capswitch.")
    return [architecture]


def _remarks(params: Params) -> Iterator[str]:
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
