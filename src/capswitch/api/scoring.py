"""`capswitch score` and `capswitch.score`: the metrics for anyone's captions."""

import os
import warnings
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from capswitch.api.alignment import (
    Warn,
    align,
    known_by_references,
    known_in_folder,
    named_systems,
    pictures_below,
    read_references,
)
from capswitch.api.bag_files import read_bags
from capswitch.api.choices import Choices
from capswitch.core.digests import Digests
from capswitch.core.errors import CapswitchError, some, suggest
from capswitch.core.registry import METRICS
from capswitch.data.corpus import Example
from capswitch.data.tokens import TOKENIZERS, lacks_spaces
from capswitch.metrics import DEFAULT_SETTINGS, HUMAN_POINTS, REFERENCE_FREE, SET_ACCURACY, SETTINGS
from capswitch.metrics.columns import Columns
from capswitch.metrics.evaluation import Evaluation, ImageTextModel, System
from capswitch.metrics.given_retriever import RetrieverKeys, check_retriever, load_retriever
from capswitch.metrics.length_penalty import columns_decided_by_length
from capswitch.metrics.scoring import score_systems
from capswitch.metrics.uncertainty import comparable, compare, interval
from capswitch.report.formats import LENGTH_PENALTY, Cell, Table
from capswitch.report.names import number, score_labels

DEFAULT_METRICS = (
    *("surface", "cider", "bleu_1", "bleu_2", "bleu_3", "bleu_4"),
    *("rouge_l", "meteor", "oor", "coverage"),
)
DEFAULT_WITHOUT_REFERENCES = ("surface", "judge", "bags")
# The columns that are there, and empty, if their metric cannot run.
_EMPTY_COLUMNS = {
    "retrieval": ("r_at_1", "r_at_5", "r_at_10"),
    "judge": ("judge_r_at_1", "judge_r_at_5", "judge_r_at_10"),
    "bags": ("bag_r_at_1", "duplicates"),
    "tiger": ("tiger_like",),
    "chair": ("chair_s", "chair_i", "object_recall"),
    "hypernyms": ("vaguer_than_references",),
}
_HUMAN_CURVE = ("set_cider", "self_cider")
_RETRIEVER_FLAGS = RetrieverKeys("--retriever", "--retriever-vocabulary", "--images")
Scores = dict[str, Any]


def _python_warning(message: str) -> None:
    warnings.warn(message, stacklevel=2)


def score(
    captions: Any,
    references: Any = None,
    *,
    metrics: Iterable[str] | None = None,
    images: str | os.PathLike[str] | None = None,
    bags: str | os.PathLike[str] | None = None,
    tokenizer: str = "words",
    choices: Mapping[str, str | int] | None = None,
    device: str = "auto",
    **settings: str,
) -> dict[str, Any]:
    """Score one system, or several against the first. See docs/evaluation.md.

    `captions` is a path, a COCO results list, or captions by image id; for several systems, a list
    of paths or a mapping from names to any of those. `references` is the path of any data set that
    capswitch reads, or lists of captions by image id. Without it, the captions are scored against
    the pictures in the folder `images`. `bags` is a JSON file that groups look-alikes. A system
    with several captions for every image gets the set metrics. `choices` say how to read a file
    that could be read in two ways, such as {'captions.columns.caption': 'ours'}.
    """
    named = named_systems(captions)
    systems = named or {"captions": captions}
    file_choices = Choices(choices or {}, systems)
    scored = score_all(
        systems,
        references,
        metrics,
        images,
        tokenizer,
        settings,
        file_choices,
        _python_warning,
        device,
        bags,
    )
    return scored if named else scored["captions"]


def score_all(
    systems: Mapping[str, Any],
    references: Any,
    metrics: Iterable[str] | None,
    images: str | os.PathLike[str] | None,
    tokenizer: str,
    settings: Mapping[str, str],
    choices: Choices,
    warn: Warn,
    device: str = "auto",
    bags: str | os.PathLike[str] | None = None,
) -> dict[str, Scores]:
    """Return each system's scores by its name, with paired tests against the first system."""
    defaults = DEFAULT_WITHOUT_REFERENCES if references is None else DEFAULT_METRICS
    chosen = [metrics] if isinstance(metrics, str) else list(metrics or defaults)
    _require_known("metric", chosen, METRICS)
    _require_known("tokenizer", [tokenizer], TOKENIZERS)
    _require_known("setting", settings, SETTINGS)
    _require_known("device", [device], ("auto", "cpu", "cuda", "mps"))
    if chair_keys := [key for key in METRICS["chair"].reads if settings.get(key)]:
        chosen.append("chair")
    if bags:
        chosen.append("bags")
    if references is None:
        _require_reference_free(chosen)
    for key in chair_keys:
        if key != "detector_model" and not Path(settings[key]).is_file():
            raise CapswitchError(f"{settings[key]} is no file. Correct {key}.")
    model_keys = (key for name in chosen for key in METRICS[name].reads if key.endswith("_model"))
    if any(settings.get(key) or key in DEFAULT_SETTINGS for key in model_keys):
        from capswitch.core.devices import choose_device

        choose_device(device)  # an unusable GPU stops us now, and not after the other metrics
    retriever = _retriever(settings, device, has_images=bool(images))
    if retriever:
        chosen.append("retrieval")

    if references is not None:
        known = known_by_references(read_references(references, tokenizer, choices, warn))
    elif images:
        known = known_in_folder(Path(images))
    else:
        raise CapswitchError(
            "There is nothing to score the captions against. Give their pictures with --images, "
            "or people's captions with --references."
        )
    examples, captions = align(systems, known, choices, warn)
    if tokenizer == "words":
        _require_spaces({"the references": [example.captions for example in examples], **captions})
    evaluation = _evaluation(examples, known.examples, tokenizer, images, settings, retriever)
    given_bags = read_bags(Path(bags), known.finders, examples, warn) if bags else None
    evaluation = replace(evaluation, device=device, bags=given_bags)
    tokenized = _tokenized_systems(captions, tokenizer)
    if references is None:
        _require_single_captions(tokenized)
        _warn_of_copies(evaluation, warn)
    single_only = [metric for metric in chosen if metric not in SET_ACCURACY.values()]
    for name, system in tokenized.items():
        if system.sets and single_only and metrics:  # the user asked for them by name
            warn(f"{name} has several captions for each image, so it gets no {some(single_only)}.")

    columns, unavailable, human_columns = score_systems(
        evaluation, dict.fromkeys(chosen), tokenized
    )
    for metric, reason in unavailable.items():
        warn(f"{metric} is not computed: {reason}")
    cautions = {
        name: _length_cautions(evaluation, system, columns[name])
        for name, system in tokenized.items()
    }
    first_system, *_ = columns
    scored = {}
    for name in columns:
        for caution in dict.fromkeys(cautions[name].values()):
            warn(f"{name}: {caution}")
        scores: Scores = {"images": len(examples)}
        if tokenized[name].sets:
            scores |= _empty_set_columns(unavailable) | _human_curve(human_columns)
        else:
            scores |= _empty_columns(chosen, unavailable)
        base_columns = {} if name == first_system else columns[first_system]
        untested = cautions[name].keys() | cautions[first_system].keys()
        scores |= _flat_scores(columns[name], base_columns, untested)
        scores |= {f"{key}_caution": caution for key, caution in cautions[name].items()}
        scored[name] = scores
    return scored


def _require_known(kind: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise CapswitchError(f"There is no {kind} '{name}'. {suggest(name, known)}")


def _require_reference_free(metrics: Iterable[str]) -> None:
    """Raise if one of capswitch's metrics among these needs references."""
    free = (*REFERENCE_FREE, *METRICS.plugged)
    if needy := [name for name in dict.fromkeys(metrics) if name not in free]:
        raise CapswitchError(
            f"{some(needy)} cannot be computed without references. Give people's captions with "
            f"--references, or choose from: {', '.join(REFERENCE_FREE)}."
        )


def _require_single_captions(systems: Mapping[str, System]) -> None:
    if with_sets := [name for name, system in systems.items() if system.sets]:
        raise CapswitchError(
            f"{some(with_sets)} has several captions for each image, and the scores of such sets "
            "need references. Keep one caption for each picture, or give --references."
        )


def _warn_of_copies(evaluation: Evaluation, warn: Warn) -> None:
    """Name the pictures whose file is the same as another's."""
    ids_by_digest = defaultdict(list)
    for image, digest in zip(evaluation.ids, evaluation.image_digests, strict=True):
        ids_by_digest[digest].append(image)
    if copies := [image for _, *later in ids_by_digest.values() for image in later]:
        warn(
            f"{len(copies):,} pictures are exact copies of others, which no caption can tell "
            f"apart. They lower R@K, and may count among the duplicates: {some(copies)}."
        )


def _require_spaces(captions: Mapping[str, Sequence[Sequence[str]]]) -> None:
    """Raise if a source's captions, grouped by image, are in a script that has no spaces."""
    for name, groups in captions.items():
        if lacks_spaces(text for group in groups for text in group):
            raise CapswitchError(
                f"The text of {name} has no spaces between its words, so every score would be "
                "near 0. Add --tokenizer characters, or in Python tokenizer='characters'."
            )


def _retriever(
    settings: Mapping[str, str], device: str, has_images: bool
) -> tuple[str, ImageTextModel] | None:
    """Return the retriever that the settings name, if any, after its name in signatures."""
    file, vocabulary = settings.get("retriever"), settings.get("retriever_vocabulary")
    check_retriever(file, vocabulary, _RETRIEVER_FLAGS, has_images=has_images)
    return load_retriever(file, vocabulary, device, _embedding_cache()) if file else None


def _embedding_cache() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(caches, "capswitch", "embeddings")


def _evaluation(
    examples: list[Example],
    all_examples: Sequence[Example],
    tokenizer: str,
    images: str | os.PathLike[str] | None,
    settings: Mapping[str, str],
    retriever: tuple[str, ImageTextModel] | None,
) -> Evaluation:
    """Return the metrics' input: the references and images of `examples`, and the settings.

    `all_examples` give the word counts of the training split.
    """
    settings, places = _name_folders_by_digest(DEFAULT_SETTINGS | dict(settings))
    training_counts: Counter[str] = Counter()
    for example in all_examples:
        if example.split == "train":
            training_counts.update(" ".join(example.tokenized).split())
    return Evaluation(
        examples,
        tokenizer,
        training_counts=training_counts,
        images=_image_files(Path(images), examples) if images else None,
        settings=settings,
        places=places,
        cache=_embedding_cache(),
        retriever=retriever,
    )


def _tokenized_systems(
    captions: Mapping[str, list[list[str]]], tokenizer: str
) -> dict[str, System]:
    """Return each system as the metrics take it.

    The first system with one caption per image is the `base` that later ones are compared with.
    """
    systems: dict[str, System] = {}
    for name, groups in captions.items():
        texts = [group[0] for group in groups if len(group) == 1]
        tokenized = [" ".join(TOKENIZERS[tokenizer](text)) for text in texts]
        base = next((system for system in systems.values() if system.captions), None)
        systems[name] = System(texts, tokenized, base, sets=() if texts else groups)
    return systems


def _empty_columns(metrics: Iterable[str], unavailable: Collection[str]) -> Scores:
    """Return None for each column of those metrics that could not run."""
    scores: Scores = {}
    for metric in metrics:
        if metric in unavailable:
            scores |= dict.fromkeys(_EMPTY_COLUMNS.get(metric, [metric]))
    return scores


def _empty_set_columns(unavailable: Collection[str]) -> Scores:
    """Return None for each score of caption sets (several per image) whose metric cannot run."""
    scores: Scores = {}
    for column, metric in SET_ACCURACY.items():
        if column in unavailable or metric in unavailable:
            scores[column] = None
    if "sets" in unavailable:
        scores |= {"set_cider": None, "self_cider": None}
    return scores


def _human_curve(human: Mapping[str, Columns]) -> Scores:
    """Return the references' own accuracy and diversity, under keys such as 'human_set_cider'.

    There is a pair for each of `HUMAN_POINTS`: all references, or all but the worst one or two.
    """
    return {f"{point}_{key}": human[point][key].value for point in human for key in _HUMAN_CURVE}


def _length_cautions(evaluation: Evaluation, system: System, columns: Columns) -> dict[str, str]:
    """Return a warning, by column, for each CIDEr score that is low from length alone."""
    if "cider" not in columns and "set_cider" not in columns:
        return {}
    causes = columns_decided_by_length(evaluation, system)
    return {key: cause for key, cause in causes.items() if key in columns}


def _name_folders_by_digest(settings: dict[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """Replace each model folder in `settings` by its digest. Return them, and each digest's path.

    Embeddings are then cached by what a folder holds, so they never go stale.
    """
    places = {}
    for key, value in settings.items():
        if key.endswith("_model") and value and Path(value).is_dir():
            settings[key] = f"folder:{Digests().of(Path(value))}"
            places[settings[key]] = str(value)
    return settings, places


def _image_files(folder: Path, examples: Sequence[Example]) -> list[Path | None]:
    """Return each example's picture below the folder, or raise if one is missing or ambiguous."""
    names = pictures_below(folder)
    found = {example.file: names.find(example.file) for example in examples}
    if unmatched := [name for name in found if len(found[name]) != 1]:
        raise CapswitchError(
            f"{folder} lacks {some(unmatched)}, or has it twice. Put each in once."
        )
    return [folder / found[example.file][0] for example in examples]


def _flat_scores(columns: Columns, base: Columns, untested: Collection[str]) -> Scores:
    """Return each column's value, interval, signature and paired test against `base`."""
    flat: Scores = {name: column.value for name, column in columns.items()}
    for name, column in columns.items():
        if column.formula:
            flat[f"{name}_low"], flat[f"{name}_high"] = interval([column])
            if name in base and name not in untested and comparable(column, base[name]):
                difference, _, p = compare([column], [base[name]])
                flat |= {f"{name}_difference": difference, f"{name}_p": p}
        flat[f"{name}_signature"] = column.signature
    return flat


def scores_table(scored: Mapping[str, Scores]) -> Table:
    """Return the results of `score_all` as a table: a row for each score, a column for a system."""
    human_columns = [f"{point}_{key}" for point in HUMAN_POINTS for key in _HUMAN_CURVE]
    systems = list(scored.values())
    rows = []
    names_by_signature = defaultdict(list)
    for name in (*score_labels(), *human_columns):
        if not any(name in scores for scores in systems):
            continue
        rows.append([Cell(name), *(_cell(name, scores) for scores in systems)])
        if signature := systems[-1].get(f"{name}_signature"):
            names_by_signature[signature].append(name)

    lines = ["In brackets, the 95% bootstrap interval over images."]
    if any("bag_r_at_1_low" in scores for scores in systems):
        lines[0] += " For bag_r_at_1, it is over bags."
    if len(scored) > 1:
        lines[0] += f" p is from the paired test against {next(iter(scored))}."
    for system, scores in scored.items():
        for key in ("cider_caution", "set_cider_caution"):
            if key in scores:
                lines.append(f"{system}: {scores[key]}")
    for signature, names in names_by_signature.items():
        lines.append(f"{', '.join(names)}\n  {signature}")
    return Table("scores", "\n".join(lines), ["", *scored], rows)


def _cell(name: str, scores: Scores) -> Cell:
    """Return one score, with its interval, p-value and any caution as the cell's detail."""
    if scores.get(name) is None:
        return Cell("not computed" if name in scores else "")
    interval_ends = (
        number(name, scores[key]) for key in (f"{name}_low", f"{name}_high") if key in scores
    )
    detail = " to ".join(interval_ends)
    if (p := scores.get(f"{name}_p")) is not None:
        detail += ", p < 0.001" if p < 0.001 else f", p = {p:.3f}"
    if f"{name}_caution" in scores:
        detail += f", {LENGTH_PENALTY}"
    return Cell(number(name, scores[name]), detail)
