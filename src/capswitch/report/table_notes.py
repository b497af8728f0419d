"""The note below each table of scores. It explains only the scores and methods that ran."""

from collections.abc import Iterable

from capswitch.metrics.uncertainty import RESAMPLES
from capswitch.report.names import score_labels
from capswitch.report.report_data import ReportData
from capswitch.switch.selection import CONTRASTIVE, RERANKED, SEES_OTHER_PICTURES, is_contrastive


def _tested_methods(data: ReportData) -> set[str]:
    """Return the methods that have test scores, people's rows among them."""
    return set(data.estimates["method"])


def with_caution(note: str, methods: Iterable[str]) -> str:
    """Return the note of a table of these methods. A table may be copied without the cautions."""
    if any(map(is_contrastive, methods)):
        return f"{note} {SEES_OTHER_PICTURES}".strip()
    return note


def main_note(data: ReportData) -> str:
    seeds = data.num_seeds
    over_seeds = f"Mean ± standard deviation of {seeds} seeds" if seeds > 1 else "One seed"
    note = (
        f"Test split, each method's setting chosen on validation. {over_seeds}, with the 95% "
        "bootstrap interval over images, which leaves out the luck of training. R@K is the "
        f"percentage of captions that rank their own image that high among {data.sizes['test']:,}."
    )
    if data.has("chair_i"):
        note += " CHAIRi is the percentage of named objects that are invented."
    if "human" in _tested_methods(data):
        note += " Human is one reference of each image, scored against the others."
    if data.decoding:
        note += (
            " Decoding is the time for an image, given its features. Other jobs may have slowed it."
        )
    return note


def paired_note(data: ReportData) -> str:
    methods = _tested_methods(data)
    note = "Each method minus RL."
    if "ce" in methods:
        note += " RL itself is set against CE."
    if any("+" in method and not is_contrastive(method) for method in methods):
        note += " A change to another model is set against that one."
    if CONTRASTIVE in methods:
        note += " On top of the switch, contrastive is set against the switch."
    return (
        f"{note} p is from a paired test with {RESAMPLES:,} shuffles, not corrected for the number "
        "of tests. Bold is below 0.05."
    )


def retrieval_note(data: ReportData) -> str:
    if not data.has("judge_r_at_1") and not data.has("bag_r_at_1"):
        return ""
    note = "The judge is a pretrained model with no part in the study."
    if data.has("bag_r_at_1"):
        note += (
            " Bag R@1 is its R@1 within small groups of look-alikes, with an interval over those. "
            "Duplicates are captions that repeat another image's."
        )
    return note


def quality_note(data: ReportData) -> str:
    sentences = []
    if any(data.has(score) for score in score_labels("quality") if "_like" in score):
        sentences.append(
            "A name that ends in -like is the published formula with another model, and cannot be "
            "compared with published values."
        )
    if data.has("tiger_like"):
        sentences.append("TIGEr-like sees the same features as the captioners do.")
    return " ".join(sentences)


def words_note(data: ReportData) -> str:
    note = "Rep counts repeated n-grams."
    if data.has("oor_number"):
        note += " OOR counts words in none of the image's references."
    if data.has("oor_rank"):
        note += " Its rank is their mean rank by frequency in training."
    return note


def new_words_note(data: ReportData) -> str:
    sentences = []
    if data.has("recovered"):
        sentences.append(
            "A recovered word is one that the base says for no test image; it is supported if a "
            "reference has it. Coverage is the share of references that have one of a caption's "
            "recovered words."
        )
    if data.has("vaguer_than_references"):
        sentences.append(
            "A caption is vaguer if a noun gives way to its hypernym in WordNet, as 'sheep' does "
            "to 'animal', and sharper in the opposite case."
        )
    return " ".join(sentences)


def objects_note(data: ReportData) -> str:
    signatures = data.estimates[data.estimates["score"] == "chair_i"]["signature"]
    signature = signatures.iloc[0] if len(signatures) else ""
    note = (
        "CHAIRs is the percentage of captions that name an object which the image lacks, and "
        "CHAIRi that of all named objects. Saying less lowers both, and object recall too. "
        "The image's objects are those that its references name"
    )
    if "+instances" in signature:
        return f"{note} or its instance annotations have."
    others = "or a detector finds" if "+detector" in signature else "and no others"
    return (
        f"{note} {others}, as there are no instance annotations. "
        "So an object may be there and still count as invented."
    )


def sets_note(data: ReportData) -> str:
    note = (
        "Test split. A set is independent samples at temperature 1, unless the method is a way of "
        "sampling."
    )
    if RERANKED in _tested_methods(data):
        note += " For reranked it is the best candidates."
    note += (
        " Accuracy is the mean over the set. Lower mBLEU-4 is more diverse. People's references "
        "are scored against each other."
    )
    if data.has("human_distance"):
        note += " The distance is to the human curve, in set CIDEr and self-CIDEr."
    return note


def grid_note(data: ReportData) -> str:
    note = (
        "Validation split, mean over seeds. A method's chosen cell has the highest R@1 of those "
        "that keep enough of the RL model's CIDEr."
    )
    if RERANKED in data.methods:
        note += " For our own methods, that share has a key of its own."
    if any(point.axis and point.method not in ("human", "dial") for point in data.points):
        note += " A method for diversity takes the cell that is nearest to the human curve."
    return note
