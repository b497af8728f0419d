"""The jobs that the section `comparisons` asks for, and that of `contrastive`.

A cell is one combination of a method's settings. Its name is the method's and an ending, as in
'partial_off_policy-epsilon0.1'.
"""

from dataclasses import dataclass
from functools import cached_property

from capswitch.config import schema
from capswitch.config.component_keys import cells_of
from capswitch.config.job_params import Retrain, Settings
from capswitch.core.registry import OBJECTIVES, SAMPLERS, trained_as
from capswitch.core.run_id import RunId
from capswitch.switch.selection import CONTRASTIVE

SWITCH_ON_CE = "ce+switch"  # it has a `compare` job, as a method does
_LOOP_KEYS = ("lr", "epochs", "batch_size")


@dataclass(frozen=True)
class ComparisonPlan:
    params: schema.Params

    def methods_of(self, run: str) -> list[str]:
        """Return the methods that are tried on this run. Each has a `compare` job."""
        methods = self._comparisons_of(run)
        return [*methods, CONTRASTIVE] if self.params.contrastive.enabled else methods

    def _comparisons_of(self, run: str) -> list[str]:
        section = self.params.comparisons
        if self.params.base:  # it brings no CE model to train from
            return [method for method in section.methods if method in SAMPLERS]
        if RunId.parse(run).model not in (section.models or self.params.models[:1]):
            return []
        if "ce" in section.switch_on:
            return [*section.methods, SWITCH_ON_CE]
        return list(section.methods)

    def cells(self, method: str) -> dict[str, Settings]:
        """Return each combination of a method's settings, by the ending of its name."""
        return cells_of(self.params.comparisons.model_dump(include={method}).get(method, ()))

    def trained_cells(self, method: str) -> list[str]:
        """Return the names of the models that this method trains. A sampler trains none."""
        if method not in OBJECTIVES:
            return []
        return list(dict.fromkeys(trained_as(method + ending) for ending in self.cells(method)))

    @cached_property
    def retrainings(self) -> dict[str, Retrain]:
        """What each `retrain` job trains, by the name of its cell or of a CE stage for cells."""
        retrainings = {}
        for method in self.params.comparisons.methods:
            if method not in OBJECTIVES:
                continue
            objective = OBJECTIVES[method]
            loop_keys = [key for key in _LOOP_KEYS if key not in objective.keys]
            other_keys = (*loop_keys, *objective.sampling[1:])
            for ending, cell in self.cells(method).items():
                settings = {key: cell[key] for key in cell if key not in other_keys}
                loop = {key: cell[key] for key in cell if key in loop_keys}
                retrain = Retrain(method=method, settings=settings, loop=loop)
                retrainings[trained_as(method + ending)] = retrain
                if ce_stage := self.ce_stage_of(retrain):
                    ce_settings = {key: settings[key] for key in objective.pretraining[1:]}
                    retrainings[ce_stage] = Retrain(method=method, settings=ce_settings)
        return retrainings

    @staticmethod
    def ce_stage_of(retrain: Retrain) -> str | None:
        """Return the name of the CE stage that it starts from, or None for the study's."""
        pretraining = OBJECTIVES[retrain.method].pretraining
        if not pretraining:
            return None
        (ending,) = cells_of([{key: [retrain.settings[key]] for key in pretraining[1:]}])
        return f"{retrain.method}{ending}-ce"

    def starts_anew(self, cell: str) -> bool:
        """Return whether it trains a new model by `ce`, and not a CE model further by `rl`."""
        retrain = self.retrainings[cell]
        objective = OBJECTIVES[retrain.method]
        return retrain.loop is None or bool(objective.architecture and not objective.pretraining)

    def architecture(self, run: RunId, cell: str) -> str:
        """Return what the cell trains: its objective's architecture, or else the run's."""
        return OBJECTIVES[self.retrainings[cell].method].architecture or run.model

    def epochs(self, run: RunId, cell: str) -> int:
        section = self.params.ce if self.starts_anew(cell) else self.params.rl
        usual = section.for_model(self.architecture(run, cell)).epochs
        return int((self.retrainings[cell].loop or {}).get("epochs", usual))

    def aids(self, cell: str) -> tuple[str, ...]:
        """Return what must be prepared before the cell trains, such as the listener."""
        return OBJECTIVES[self.retrainings[cell].method].needs

    @staticmethod
    def bases(method: str) -> list[str]:
        """Return which of the CE and the RL model a comparison decodes with."""
        if method == CONTRASTIVE:
            return ["rl"]
        if method in SAMPLERS:
            return ["rl"] if SAMPLERS[method].single else ["ce", "rl"]
        return [] if method in OBJECTIVES else ["ce"]

    def has_switch(self, method: str) -> bool:
        return method.removesuffix("+switch") in self.params.comparisons.switch_on
