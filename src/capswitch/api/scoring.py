"""`capswitch score` and `capswitch.score`: the metrics for anyone's captions."""

import os
import warnings
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from capswitch.api.alignment import Warn, align, named_systems, read_references
from capswitch.api.choices import Choices
from capswitch.core.digests import Digests
from capswitch.core.errors import CapswitchError, some, suggest
from capswitch.core.registry import METRICS
from capswitch.data.corpus import Example
from capswitch.data.names import Names, is_image_name
from capswitch.data.readers.source import files_below
from capswitch.data.tokens import TOKENIZERS, lacks_spaces
from capswitch.metrics import DEFAULT_SETTINGS, HUMAN_POINTS, SET_ACCURACY, SETTINGS
from capswitch.metrics.columns import Columns
from capswitch.metrics.evaluation import Evaluation, System
from capswitch.metrics.length_penalty import columns_decided_by_length
from capswitch.metrics.scoring import score_systems
from capswitch.metrics.uncertainty import comparable, compare, interval
from capswitch.report.formats import LENGTH_PENALTY, Cell, Table
from capswitch.report.names import number, score_labels

DEFAULT_METRICS = (
    *("surface", "cider", "bleu_1", "bleu_2", "bleu_3", "bleu_4"),
    *("rouge_l", "meteor", "oor", "coverage"),
)
# The columns that are there, and empty, if their metric cannot run.
_EMPTY = {
    "retrieval": ("r_at_1", "r_at_5", "r_at_10"),
    "judge": ("judge_r_at_1", "judge_r_at_5", "judge_r_at_10"),
    "tiger": ("tiger_like",),
    "chair": ("chair_s", "chair_i", "object_recall"),
    "hypernyms": ("vaguer_than_references",),
}
_HUMAN_CURVE = ("set_cider", "self_cider")
Scores = dict[str, Any]


def _python_warning(message: str) -> None:
    warnings.warn(message, stacklevel=2)


def score(
    captions: Any,
    references: Any,
    *,
    metrics: Iterable[str] | None = None,
    images: str | os.PathLike[str] | None = None,
    tokenizer: str = "words",
    choices: Mapping[str, str | int] | None = None,
    **settings: str,
) -> dict[str, Any]:
    """Score one system, or several against the first. See docs/evaluation.md.

    `captions` is a path, a COCO results list, or captions by image id; for several systems, a list
    of paths or a mapping from names to any of those. `references` is the path of any data set that
    capswitch reads, or lists of captions by image id. A system with several captions for every
    image gets the set metrics. `choices` say how to read a file that could be read in two ways,
    such as {'captions.columns.caption': 'ours'}.
    """
    several = named_systems(captions)
    systems = several or {"captions": captions}
    chosen = Choices(choices or {}, systems)
    scored = score_all(
        systems, references, metrics, images, tokenizer, settings, chosen, _python_warning
    )
    return scored if several else scored["captions"]


def score_all(
    systems: Mapping[str, Any],
    references: Any,
    metrics: Iterable[str] | None,
    images: str | os.PathLike[str] | None,
    tokenizer: str,
    settings: Mapping[str, str],
    choices: Choices,
    warn: Warn,
) -> dict[str, Scores]:
    chosen = [metrics] if isinstance(metrics, str) else list(metrics or DEFAULT_METRICS)
    for what, names, known in (
        ("metric", chosen, METRICS),
        ("tokenizer", [tokenizer], TOKENIZERS),
        ("setting", settings, SETTINGS),
    ):
        for name in (name for name in names if name not in known):
            raise CapswitchError(f"There is no {what} '{name}'. {suggest(name, known)}")
    if of_chair := [key for key in METRICS["chair"].reads if settings.get(key)]:
        chosen.append("chair")
    for key in (n for n in of_chair if n != "detector_model" and not Path(settings[n]).is_file()):
        raise CapswitchError(f"{settings[key]} is no file. Correct {key}.")
    everything = read_references(references, tokenizer, choices, warn)
    examples, captions = align(systems, everything, choices, warn)
    texts_of = {"the references": [each.captions for each in examples], **captions}
    for name in texts_of if tokenizer == "words" else ():
        if lacks_spaces(text for group in texts_of[name] for text in group):
            raise CapswitchError(
                f"The text of {name} has no spaces between its words, so every score would be "
                "near 0. Add --tokenizer characters, or in Python tokenizer='characters'."
            )
    training = (c for each in everything if each.split == "train" for c in each.tokenized)
    settings, places = _by_content(DEFAULT_SETTINGS | dict(settings))
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "capswitch")
    evaluation = Evaluation(
        examples,
        tokenizer,
        training_counts=Counter(word for caption in training for word in caption.split()),
        images=_image_files(Path(images), examples) if images else None,
        settings=settings,
        places=places,
        cache=cache / "embeddings",
    )
    built: dict[str, System] = {}
    for name, groups in captions.items():
        texts = [group[0] for group in groups if len(group) == 1]
        words = [" ".join(TOKENIZERS[tokenizer](text)) for text in texts]
        base = next((each for each in built.values() if each.captions), None)
        built[name] = System(texts, words, base, sets=() if texts else groups)
    single = [name for name in chosen if metrics and name not in SET_ACCURACY.values()]
    for name in (name for name in built if built[name].sets and single):
        warn(f"{name} has several captions for each image, so it gets no {some(single)}.")
    columns, unavailable, people = score_systems(evaluation, dict.fromkeys(chosen), built)
    for metric, reason in unavailable.items():
        warn(f"{metric} is not computed: {reason}")
    empty = {
        name: None
        for metric in chosen
        if metric in unavailable
        for name in _EMPTY.get(metric, [metric])
    }
    of_sets: Scores = {n: None for n in SET_ACCURACY if {n, SET_ACCURACY[n]} & unavailable.keys()}
    of_sets |= dict.fromkeys(("set_cider", "self_cider") if "sets" in unavailable else ())
    of_sets |= {f"{n}_{key}": people[n][key].value for n in people for key in _HUMAN_CURVE}
    cautions = {name: _length_cautions(evaluation, built[name], columns[name]) for name in built}
    first, *_ = columns
    scored = {}
    for name in columns:
        for caution in dict.fromkeys(cautions[name].values()):
            warn(f"{name}: {caution}")
        base_columns = {} if name == first else columns[first]
        untested = cautions[name].keys() | cautions[first].keys()
        scores: Scores = {"images": len(examples), **(of_sets if built[name].sets else empty)}
        scores |= _flat(columns[name], base_columns, untested)
        scores |= {f"{key}_caution": caution for key, caution in cautions[name].items()}
        scored[name] = scores
    return scored


def _length_cautions(evaluation: Evaluation, system: System, columns: Columns) -> dict[str, str]:
    """Return the cause for each of the computed columns that CIDEr's length penalty decides."""
    if "cider" not in columns and "set_cider" not in columns:
        return {}
    causes = columns_decided_by_length(evaluation, system)
    return {key: cause for key, cause in causes.items() if key in columns}


def _by_content(settings: dict[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """A model's folder counts by what it holds, so that kept embeddings never go stale."""
    places = {}
    for key, value in settings.items():
        if key.endswith("_model") and value and Path(value).is_dir():
            settings[key] = f"folder:{Digests().of(Path(value))}"
            places[settings[key]] = str(value)
    return settings, places


def _image_files(folder: Path, examples: Sequence[Example]) -> list[Path | None]:
    if not folder.is_dir():
        raise CapswitchError(f"{folder} is not a folder. Give the one that holds the images.")
    names = Names(filter(is_image_name, files_below(folder)))
    found = {example.file: names.find(example.file) for example in examples}
    if lacking := [name for name in found if len(found[name]) != 1]:
        raise CapswitchError(f"{folder} lacks {some(lacking)}, or has it twice. Put each in once.")
    return [folder / found[example.file][0] for example in examples]


def _flat(columns: Columns, base: Columns, untested: Collection[str]) -> Scores:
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
    rows, signatures = [], defaultdict(list)
    known = [*score_labels(), *(f"{n}_{key}" for n in HUMAN_POINTS for key in _HUMAN_CURVE)]
    for name in (name for name in known if any(name in each for each in scored.values())):
        rows.append([Cell(name), *(_cell(name, scores) for scores in scored.values())])
        if signature := list(scored.values())[-1].get(f"{name}_signature"):
            signatures[signature].append(name)
    note = ["In brackets, the 95% bootstrap interval over images."]
    if len(scored) > 1:
        note[0] += f" p is from the paired test against {next(iter(scored))}."
    for system, scores in scored.items():
        cautions = (scores[key] for key in ("cider_caution", "set_cider_caution") if key in scores)
        note += (f"{system}: {caution}" for caution in cautions)
    note += (f"{', '.join(names)}\n  {signature}" for signature, names in signatures.items())
    return Table("scores", "\n".join(note), ["", *scored], rows)


def _cell(name: str, scores: Scores) -> Cell:
    if scores.get(name) is None:
        return Cell("not computed" if name in scores else "")
    ends = (number(name, scores[key]) for key in (f"{name}_low", f"{name}_high") if key in scores)
    detail = " to ".join(ends)
    if (p := scores.get(f"{name}_p")) is not None:
        detail += ", p < 0.001" if p < 0.001 else f", p = {p:.3f}"
    if f"{name}_caution" in scores:
        detail += f", {LENGTH_PENALTY}"
    return Cell(number(name, scores[name]), detail)
