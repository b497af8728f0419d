"""Faults that would stop a study only after hours of training, found before any job starts."""

import sys
from collections.abc import Iterable
from pathlib import Path

from capswitch.config.chat_size import require_memory
from capswitch.config.locations import user_path
from capswitch.config.schema import Params
from capswitch.core.errors import CapswitchError
from capswitch.core.gpus import probe_device
from capswitch.metrics.given_retriever import RetrieverKeys, check_retriever
from capswitch.pipeline import needs
from capswitch.pipeline.plan import Plan
from capswitch.pipeline.pretrained_models import model_faults
from capswitch.pipeline.sources import base_place


def check_models(plan: Plan, job_ids: Iterable[str], *, runs_here: bool) -> None:
    """Refuse a pretrained model that these jobs load, and that cannot be had.

    This machine's network and memory count only if the jobs are known to run here.
    """
    params = plan.study.params
    working = set(job_ids) - plan.pinned
    faults = model_faults(params, working)
    if refusals := [fault.message for fault in faults if fault.is_certain or runs_here]:
        raise CapswitchError("\n".join(refusals))
    for fault in faults:
        notice = f"The model of {fault.key} cannot be downloaded here now, and jobs need it."
        print(notice, file=sys.stderr)
    if runs_here and "image_tokens" in working:
        place, device = base_place(params), plan.context.device
        require_memory(place, device, params.precision, params.classifier_gigabytes)


def check_gpu(device: str) -> str:
    """Refuse a GPU that is asked for and unusable. For `auto`, return a warning or ''."""
    _, warning = probe_device(device)
    if not warning:
        return ""
    if device != "auto":
        raise CapswitchError(warning)
    border = "!" * 79
    return f"\n{border}\nWarning: {warning}\n{border}\n"


def check_given_retriever(params: Params, *, has_images: bool) -> None:
    """Refuse a retriever's files that no job could score with."""
    evaluate = params.evaluate
    keys = RetrieverKeys("evaluate.retriever", "evaluate.retriever_vocabulary", "data.images")
    file, vocabulary = user_path(evaluate.retriever), user_path(evaluate.retriever_vocabulary)
    check_retriever(file, vocabulary, keys, has_images=has_images)


def check_disk(params: Params) -> None:
    """Refuse to download a data set if it and its features will not fit.

    With any other data, the stage `features` comes at once, and checks for itself.
    """
    if needs.pending_archives(params):
        disk = needs.disk_needs(params, needs.public_feature_size(params))
        if disk.certain > disk.free:
            raise CapswitchError(disk.shortage)


def check_chair(plan: Plan) -> None:
    """Refuse a faulty file of synonyms, and a bound on CHAIR where it cannot be computed."""
    if not any(job_id.startswith("score_val/") for job_id in plan.due):
        return
    evaluate, select = plan.study.params.evaluate, plan.study.params.select
    if "chair" in evaluate.metrics and evaluate.synonyms:
        from capswitch.metrics.objects import Synonyms

        Synonyms.read(Path(str(user_path(evaluate.synonyms))))
    if select.max_chair_rise is not None or select.reranked_chair_rise is not None:
        scoring = plan.jobs[f"score_val/{plan.study.runs[0]}"]
        if reason := plan.context.missing_metrics(scoring, ["chair"]).get("chair"):
            raise CapswitchError(f"select bounds chair_i, but {reason}")
