"""Find keys of params.yaml that are valid alone, but contradict each other."""

from collections.abc import Iterator, Sequence

from capswitch.config.component_keys import conflicting_defaults
from capswitch.config.schema import Params
from capswitch.core.errors import suggest
from capswitch.core.registry import (
    ARCHITECTURES,
    FOREIGN_ARCHITECTURES,
    METRICS,
    OBJECTIVES,
    comparisons,
)
from capswitch.metrics import ALWAYS_COMPUTED
from capswitch.report.names import SET_SCORES, method_labels, score_labels


def conflicts(params: Params) -> Iterator[str]:
    """Yield a message for each contradiction, with its remedy."""
    yield from _comparison_conflicts(params)
    yield from _per_model_conflicts(params)
    yield from _table_column_conflicts(params)
    yield from _table_name_conflicts(params)
    for model, sizes in params.architectures.model_dump().items():
        if sizes.get("heads") and sizes.get("hidden_size", 0) % sizes["heads"]:
            yield f"architectures.{model}.heads: choose a number that divides hidden_size."
    pinnable = ["features"]
    if not params.base:
        pinnable += [*params.models, *(f"{model}/ce" for model in params.models)]
    for pin in params.pin:
        if pin not in pinnable:
            yield f"pin: '{pin}' is not part of this study. {suggest(pin, pinnable)}"
    for key in ("max_chair_rise", "reranked_chair_rise"):
        if getattr(params.select, key) is not None and "chair" not in params.evaluate.metrics:
            yield f"select.{key}: it bounds chair_i. Add chair to evaluate.metrics."
    if params.distil.enabled and not params.rerank.enabled:
        yield "distil.enabled: it teaches the choices of reranked. Set rerank.enabled to true too."
    if params.data.images and not params.data.path:
        yield "data.images: it says where the images of data.path are. Set data.path too."
    for key in ("boxes", "tags"):
        if getattr(params.features, key) and not params.features.path:
            yield f"features.{key}: they go with imported features. Set features.path too."
    if not params.data.training_pictures and not params.features.path:
        yield (
            "data.training_pictures: a backbone makes features from every picture. Set it to true, "
            "or give features.path."
        )
    if params.data.split.val + params.data.split.test >= 1:
        yield "data.split: val and test leave nothing for training. Lower them."
    yield from conflicting_defaults(params)


def _comparison_conflicts(params: Params) -> Iterator[str]:
    """Yield a message for each model or reward that the compared methods cannot use."""
    settings = params.comparisons
    for model in params.models:
        if ARCHITECTURES[model].method_only:
            yield (
                f"models: only a method trains '{model}'. List that in comparisons.methods instead."
            )
    for method, objective in OBJECTIVES.items():
        if objective.architecture and objective.architecture not in ARCHITECTURES:
            hint = suggest(objective.architecture, ARCHITECTURES)
            yield f"plugins: the architecture of '{method}' is not known. {hint}"
    for model in settings.models or ():
        if model not in params.models and not params.base:
            yield f"comparisons.models: '{model}' is not in models. Add it there too."
    is_rewarded = any("reward_model" in comparisons()[name].needs for name in settings.methods)
    if is_rewarded and settings.reward_model == params.evaluate.judge_model:
        yield "comparisons.reward_model: the judge is never a reward. Name another, or 'listener'."


def _per_model_conflicts(params: Params) -> Iterator[str]:
    """Yield a message for each key under a `per_model` that all models must share."""
    if params.features.per_model and not params.base:
        yield "features.per_model: it is for models in base. Those that train share features.path."
    for model, keys in params.finetune.per_model.items():
        if "methods" in keys:
            yield f"finetune.per_model.{model}.methods: all models share it. Set finetune.methods."
    for model, keys in params.comparisons.per_model.items():
        for key in keys:
            if key in type(params.comparisons).model_fields and key not in comparisons():
                yield (
                    f"comparisons.per_model.{model}.{key}: all models share it. Set "
                    f"comparisons.{key}."
                )


def _table_column_conflicts(params: Params) -> Iterator[str]:
    """Yield a message for each metric that `report.table` shows, but the study does not compute."""
    columns = params.report.table.columns
    computed = (*ALWAYS_COMPUTED, *params.evaluate.requested)
    for name, metric in METRICS.items():
        shown = [column for column in columns if column in metric.labels]
        if shown and name not in computed:
            yield f"report.table.columns: for {shown[0]}, add {name} to evaluate.metrics."
    set_columns = [column for column in columns if column in SET_SCORES]
    if set_columns and not params.wants_sets:
        yield f"report.table.columns: for {set_columns[0]}, set diversity.enabled to true."


def _table_name_conflicts(params: Params) -> Iterator[str]:
    """Yield a message for each row or label of `report.table` that names nothing in the study."""
    table = params.report.table
    for row in table.rows:
        for fault in _row_faults(params, row):
            yield f"report.table.rows: {fault}"
    models = [*params.models, *FOREIGN_ARCHITECTURES]
    other_labels = [*ARCHITECTURES, *models, *score_labels(), "model", "method"]
    for label in table.labels:
        if label not in other_labels:
            for fault in _row_faults(params, label, also_suggest=other_labels):
                yield f"report.table.labels: {fault}"


def _row_faults(params: Params, row: str, also_suggest: Sequence[str] = ()) -> Iterator[str]:
    """Yield what is unknown in a row's name, such as 'sft' or 'att2in/nli+sft'."""
    models = [*params.models, *FOREIGN_ARCHITECTURES]
    methods = method_labels()
    model, _, method_chain = row.rpartition("/")
    if model and model not in models and not params.base:
        yield f"'{model}' is not in models. {suggest(model, models)}"
    for method in method_chain.split("+"):
        if method not in methods:
            yield f"'{method}' is not known. {suggest(method, [*methods, *also_suggest])}"
