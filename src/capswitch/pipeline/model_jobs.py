"""The jobs of one model and seed. Each covers the whole grid, as a start takes seconds."""

from collections.abc import Mapping, Sequence
from typing import Any

from capswitch.models import PRETRAINED
from capswitch.pipeline.comparison_jobs import Comparisons
from capswitch.pipeline.graph import Input
from capswitch.pipeline.job import Job
from capswitch.pipeline.run_jobs import Run
from capswitch.pipeline.scoring_jobs import Scoring
from capswitch.training import OBJECTIVES

# No length penalty: the length has its own term in the choice.
_RERANKING_KEYS = {"max_steps", "suppress_unknown", "ban_bad_endings"}


def add_run(run: Run, scoring: Mapping[str, Scoring]) -> None:
    params, models = run.params, _train(run)
    code = (run.decoder, run.body, *run.tunings)
    captions = run.add("decode_val", "decode:decode", run.decoding, code, models)
    scores = _score(run, "score_val", scoring["val"], captions)
    compared = Comparisons(run, models, scoring["val"], captions).add_jobs()
    reranking, heard = _dial(run, scoring["val"], code, models, captions, scores)
    choosing = run.choosing
    if reranking:
        choosing = choosing | reranking | {"select": params.select.model_dump()}
    needs = {**models, **heard, "val": scores, **compared}
    chosen = run.add("decode_test", "choose:decode_chosen", choosing, code, needs)
    _score(run, "score_test", scoring["test"], chosen)
    selected: dict[str, Input] = {**models, "selection": (chosen, "selection.json")}
    exporting = {"decode": run.decoding["decode"]} | reranking
    step = "pretrained:export" if run.model in PRETRAINED else "export:export"
    run.add("export", step, exporting, code, {**selected, **heard})
    if params.report.enabled:
        own = {"report": params.report.model_dump(include={"sampled_images"})}
        own["decode"] = params.decode.model_dump(include={"max_steps", "batch_size"})
        run.add("diagnosis", "diagnosis:diagnose", own, code, selected)


def _train(run: Run) -> dict[str, Job]:
    params, graph, models = run.params, run.graph, {}
    if params.base:
        step = "pretrained:adopt" if run.model in PRETRAINED else "own_base:adopt"
        rl = run.add("rl", step, {"base": graph.by_content(params.base)}, [run.body], {})
    else:
        code = {stage: [entry, run.body] for stage, entry in OBJECTIVES.items()}
        ce = models["ce"] = run.add("ce", "train:train", run.training("ce"), code["ce"], {})
        rl = run.add("rl", "train:train", run.training("rl"), code["rl"], {"start": ce})
    own = run.training("finetune")
    grid = run.add("finetune", "finetune:finetune", own, [run.body, *run.tunings], {"rl": rl})
    return models | {"rl": rl, "finetune": grid}


def _dial(
    run: Run,
    scoring: Scoring,
    code: Sequence[str],
    models: Mapping[str, Job],
    captions: Job,
    scores: Job,
) -> tuple[dict[str, Any], dict[str, Job]]:
    """Return the parameters and inputs that `reranked` adds to later jobs, if it is wanted."""
    params, reranking, heard = run.params, {}, {}
    if params.rerank.enabled:
        beam = params.decode.model_dump(include=_RERANKING_KEYS)
        reranking["rerank"] = params.rerank.model_dump(exclude={"enabled"}) | {"decode": beam}
        heard["listener"] = run.graph.jobs["listener"]
    elif not params.dial.detail:
        return {}, {}
    own = {**run.choosing, **scoring.params, **reranking, "dial": params.dial.model_dump()}
    needs = {**scoring.needs, **models, **heard, "captions": captions, "val": scores}
    swept = run.add("dial", "dial:sweep", own, [*code, *scoring.code], needs)
    return reranking, heard and heard | {"dial": swept}


def _score(run: Run, stage: str, scoring: Scoring, captions: Job) -> Job:
    own, needs, code = scoring
    return run.add(stage, "score:score", own, code, {**needs, "captions": captions})
