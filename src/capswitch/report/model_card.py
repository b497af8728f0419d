"""The README.md of an exported model, in the form that the Hugging Face Hub shows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from huggingface_hub import EvalResult, ModelCardData

from capswitch.report.estimates import Row, estimates
from capswitch.report.formats import Cell, Table, markdown, markdown_list, markdown_text
from capswitch.report.names import model_name, plain_method_name, score_labels
from capswitch.report.score_tables import interval_cell

# The scores that a card shows, if its study has them, and what each means.
_SCORES = {
    "cider": "CIDEr is agreement with the reference captions.",
    "bleu_4": "",
    "r_at_1": (
        "R@1 is the percentage of captions by which the study's retriever finds their own picture "
        "first among all test images."
    ),
    "judge_r_at_1": "The judge is a pretrained retriever with no part in the study.",
    "chair_i": "CHAIRi is the percentage of named objects that are invented.",
    "unique_1": "Unique-1 counts distinct words.",
    "length": "",
}
_SETTING_NAMES = {"lr": "learning rate", "beta_prime": "β′"}
_SWITCH = "Its last layer was then fine-tuned (Honda, Watanabe and Matsumoto, WACV 2023)"
_LIMITS = (
    "A caption can name things that are not in the picture, and rarer words are more often wrong. "
    "The model repeats the biases of its training captions. This card states no licence: that of "
    "the training data, and of any pretrained part, may bind the model."
)


@dataclass(frozen=True)
class Card:
    """What is known of an exported model. Its texts may be the user's, and are not yet escaped."""

    lineage: Mapping[str, Any]  # the parameters, by dotted key
    data_name: str
    base_on_hub: str | None  # the name of the model that it started from
    unswitched: Row  # the test scores at detail 0
    methods: Mapping[str, Row]  # those of each name that `--method` takes
    default: str | None  # one of those names
    facts: Mapping[str, str]  # rows of the table of data and settings
    method_settings: Mapping[str, Mapping[str, Any]]  # by the method's name in the study
    cautions: Sequence[str]

    @property
    def default_row(self) -> Row:
        """The test scores of the captions that the model gives with no option."""
        return self.methods[self.default] if self.default else self.unswitched

    @property
    def title(self) -> str:
        architecture = self.lineage["model"]
        model = self.base_on_hub or model_name(architecture)
        return " ".join(f"{model} captioner for {self.data_name}".split())


def export_card(card: Card, snippet: str) -> str:
    """Return the card of the folder that capswitch loads, as Markdown."""
    introduction = _how_trained(card)
    if card.methods:
        introduction += (
            f" {_SWITCH}, so that it can switch from generic captions to ones that tell a picture "
            "from others."
        )
    use = ["With capswitch installed:", f"```python\n{snippet}\n```"]
    if card.lineage["model"] == "pretrained":
        use.append("For plain `transformers`, see the folder `transformers/`.")
    rows = {"detail=0": card.unswitched} if card.methods else {"": card.unswitched}
    for name, row in card.methods.items():
        rows[f'method="{name}"' + (", the default" if name == card.default else "")] = row
    metadata = _metadata(card, "capswitch", "image-to-text")
    return _markdown(card, metadata, introduction, use, rows, card.method_settings)


def transformers_card(card: Card, snippet: str) -> str:
    """Return the card of the folder `transformers/`, which has the default method alone."""
    row = card.default_row
    introduction = (
        f"{_how_trained(card)} {_SWITCH} with capswitch, for captions that tell a picture from "
        "others."
    )
    use = [
        f"```python\n{snippet}\n```",
        "This decodes greedily. The scores below are from the decoder in the last table.",
    ]
    task = "image-text-to-text" if "prompt" in card.lineage else "image-to-text"
    settings = {row.method: card.method_settings[row.method]}
    metadata = _metadata(card, "transformers", task)
    return _markdown(card, metadata, introduction, use, {"": row}, settings)


def readable(settings: Mapping[str, Any]) -> str:
    """Return settings as a phrase, such as 'learning rate 0.001, β′ 1'."""
    phrases = []
    for key, value in settings.items():
        name = _SETTING_NAMES.get(key, key.replace("_", " "))
        if isinstance(value, Mapping):
            phrases.append(readable(value))
        elif isinstance(value, bool):
            phrases.append(f"{name} {'on' if value else 'off'}")
        elif isinstance(value, float):
            phrases.append(f"{name} {value:g}")
        elif value is not None:
            phrases.append(f"{name} {value}")
    return ", ".join(phrases)


def _markdown(
    card: Card,
    metadata: str,
    introduction: str,
    use: Sequence[str],
    rows: Mapping[str, Row],
    method_settings: Mapping[str, Mapping[str, Any]],
) -> str:
    """Return the sections that both cards have. `rows` are by the argument that selects each."""
    parts = [f"---\n{metadata}\n---", f"# {markdown_text(card.title)}", introduction]
    parts += ["## Caption a picture", *use, "## Test scores", markdown(_score_table(rows))]
    if card.cautions:
        parts += ["## Cautions", markdown_list(card.cautions)]
    facts = {"Data": card.data_name, **card.facts}
    for method, settings in method_settings.items():
        if settings:
            facts[plain_method_name(method)] = readable(settings)
    cells = [[Cell(name), Cell(value)] for name, value in facts.items()]
    parts += ["## Data and settings", markdown(Table("", "", ["What", "Value"], cells, labels=2))]
    parts += ["## Limits", _LIMITS]
    return "\n\n".join(part.strip() for part in parts) + "\n"


def _how_trained(card: Card) -> str:
    """Return a sentence on the model before any switch."""
    if "base" not in card.lineage:
        method = markdown_text(plain_method_name(card.unswitched.method))
        return f"This model was trained with cross-entropy, and then with {method}."
    if "rl.lr" in card.lineage:
        return "This model came trained, and its last layer was trained by RL."
    return "This model came trained."


def _shown_scores(row: Row) -> list[str]:
    return [score for score in _SCORES if score in row.columns]


def _score_cells(row: Row) -> dict[str, Cell]:
    """Return each shown score with its interval, as the report gives it for one seed."""
    columns = {score: row.columns[score] for score in _shown_scores(row)}
    records = estimates([row._replace(columns=columns)]).to_dict("records")
    return {record["score"]: interval_cell(record) for record in records}


def _score_table(rows: Mapping[str, Row]) -> Table:
    """Return the test scores, with a column for each row's argument if there is a choice."""
    scores = _shown_scores(next(iter(rows.values())))
    has_choice = len(rows) > 1
    lines = []
    for argument, row in rows.items():
        labels = [Cell(plain_method_name(row.method))]
        if has_choice:
            labels.append(Cell(argument))
        cells = _score_cells(row)
        lines.append([*labels, *(cells.get(score, Cell("")) for score in scores)])
    headings = ["Method", "Argument"] if has_choice else ["Method"]
    note = (
        "Settings were chosen on the validation split. In brackets is the 95% bootstrap interval "
        "over images, which leaves out the luck of training."
    )
    note = " ".join([note, *(_SCORES[score] for score in scores)])
    score_headings = [score_labels()[score] for score in scores]
    return Table("", note, [*headings, *score_headings], lines, labels=len(headings))


def _metadata(card: Card, library: str, task: str) -> str:
    """Return the YAML by which the Hub files a model. It has no licence, as we know none."""
    metadata = ModelCardData(
        library_name=library,
        pipeline_tag=task,
        tags=["image-captioning", "capswitch"],
        base_model=card.base_on_hub,
        model_name=card.title,
        eval_results=list(_hub_results(card, task)),
    )
    text: str = metadata.to_yaml()
    return text


def _hub_results(card: Card, task: str) -> Iterator[EvalResult]:
    """Yield the default method's scores, but none that a reader would misread without a caution."""
    row = card.default_row
    for score in _shown_scores(row):
        if score not in row.cautions:
            yield EvalResult(
                task_type=task,
                dataset_type="custom",  # the Hub requires an id, and we know none
                dataset_name=" ".join(card.data_name.split()),
                dataset_split="test",
                metric_type=score,
                metric_name=score_labels()[score],
                metric_value=round(float(row.columns[score].value), 1),
            )
