"""Score a comparison's cells on validation, and caption the test images with the chosen ones."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Protocol

from capswitch.config.job_params import SwitchBounds
from capswitch.core.files import write_document
from capswitch.core.progress import say
from capswitch.metrics.cider_d import text_cider
from capswitch.metrics.evaluation import System
from capswitch.metrics.scoring import Scored, score_systems
from capswitch.stages.shared.choosing import choose, switch_bounds
from capswitch.stages.shared.generate import CaptionMaker, DecodingParams
from capswitch.stages.shared.inputs import Inputs
from capswitch.stages.shared.outputs import Description, list_systems, write_captions
from capswitch.stages.shared.scoring import (
    ScoringParams,
    evaluation_of,
    score_captions,
    score_entries,
    write_scores,
)
from capswitch.stages.shared.variants import Variant
from capswitch.switch.selection import Bounds


class TrialParams(DecodingParams, ScoringParams, Protocol):
    select: SwitchBounds


class Trial:
    """Gathers the results of one or more rounds of `validate` and `test`."""

    def __init__(self, inputs: Inputs, params: TrialParams, rule: str) -> None:
        self.task, self.params, self.rule = inputs.task, params, rule
        self.maker = CaptionMaker(inputs, params)
        self.evaluation = evaluation_of(inputs, params, "val")
        self.systems: dict[str, System] = {}  # each cell's validation captions
        self.descriptions: dict[str, Description] = {}
        self.scored = Scored({}, {}, {})
        self.chosen: dict[str, str] = {}  # each method's cell
        self.warnings: list[str] = []
        self.tested: dict[str, Description] = {}

    def validate(self, variants: Iterable[Variant], base: System) -> None:
        """Score the variants on validation, and choose each method's cell."""
        systems = {}
        for variant in variants:
            say(f"{self.task.job.id}: {variant.name}")
            systems[variant.name] = replace(self.maker.generate(variant, "val"), base=base)
            write_captions(self.task.out, variant.name, self.evaluation.ids, systems[variant.name])
            self.descriptions[variant.name] = self.maker.describe(variant)
        scored = score_captions(self.params, self.evaluation, systems)
        self.scored = scored._replace(columns=self.scored.columns | scored.columns)
        self.systems |= systems
        entries = score_entries(self.evaluation, systems, self.descriptions, scored)
        chosen, warnings = choose(self.task, entries, self._bounds(base), self.rule)
        self.chosen |= chosen
        self.warnings += warnings

    def _bounds(self, base: System) -> Bounds:
        """Return the CIDEr floor and CHAIR ceiling that follow from the base's captions."""
        evaluation, select = self.evaluation, self.params.select
        metrics = [] if select.max_chair_rise is None else ["chair"]
        columns = score_systems(evaluation, metrics, {"": replace(base, sets=())}).columns[""]
        scores = {key: column.value for key, column in columns.items()}
        scores["cider"] = text_cider(
            evaluation.references, evaluation.tokenize_official(base.captions)
        )
        return switch_bounds(scores, select)

    def test(self, variants: Iterable[Variant]) -> None:
        """Caption the test images with those variants that have been chosen."""
        kept = (variant for variant in variants if variant.name in self.chosen.values())
        self.tested |= self.maker.write_all(kept, "test", self.task.out / "test")

    def write(self) -> None:
        """Write the validation scores, the list of tested cells, and the selection."""
        write_scores(self.task, self.evaluation, self.systems, self.descriptions, self.scored)
        list_systems(self.task.out / "test", "test", self.tested)
        selection = {"chosen": self.chosen, "warnings": self.warnings}
        write_document(self.task.out / "selection.json", "selection", selection)
