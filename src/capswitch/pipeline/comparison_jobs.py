"""The jobs of one run's comparisons: a training for each setting, and a choice for each method."""

from collections.abc import Mapping
from typing import Any

from capswitch.decoding import SAMPLERS
from capswitch.pipeline.aid_jobs import AIDS
from capswitch.pipeline.comparison_methods import COMPARISONS, cells_of, traits
from capswitch.pipeline.graph import Input
from capswitch.pipeline.job import Job
from capswitch.pipeline.run_jobs import Run
from capswitch.pipeline.scoring_jobs import Scoring
from capswitch.training import RETRAININGS

_LOOP_AXES = ("lr", "epochs")


class Comparisons:
    def __init__(self, run: Run, models: Mapping[str, Job], scoring: Scoring, said: Job) -> None:
        """`said` has the RL model's validation captions."""
        self.run, self.models, self.scoring, self.said = run, models, scoring, said
        self.settings = run.params.comparisons

    def add_jobs(self) -> dict[str, Job]:
        """Return those that choose and caption, by their ids."""
        wanted, jobs = self.settings.models or self.run.params.models[:1], []
        if self.run.model not in wanted and not self.run.params.base:
            return {}
        for method in self.settings.methods:
            if method not in RETRAININGS:
                jobs.append(self._sampled(method))
            elif "ce" in self.models:
                jobs.append(self._trained(method))
        if "ce" in self.settings.switch_on and "ce" in self.models:
            own = {"switch_on": "ce", **self.run.training("finetune")}
            jobs.append(self._compare("ce+switch", own, self.run.tunings, ce=self.models["ce"]))
        return {job.id: job for job in jobs}

    def _cells(self, method: str) -> dict[str, dict[str, Any]]:
        return cells_of(self.settings.model_dump()[method])

    def _sampled(self, method: str) -> Job:
        bases = [name for name in ("ce", "rl") if name in self.models]
        used = {name: self.models[name] for name in (bases if method in SAMPLERS else ["rl"])}
        own = {"sampler": method, "cells": list(self._cells(method).items())}
        return self._compare(method, own, [COMPARISONS[method]], **used)

    def _trained(self, method: str) -> Job:
        run, code, aids = self.run, [RETRAININGS[method]], {}
        used: dict[str, str] = {}
        for name in traits(method)["NEEDS"]:
            aids[name], stand_ins = AIDS[name](run.graph, run.inputs)
            used |= stand_ins
        cells = self._cells(method)
        trained = {f"model{end}": self._retrain(method, end, cells[end], aids) for end in cells}
        own: dict[str, Any] = {"method": method, "cells": [(n, cells[n] | used) for n in cells]}
        if method in self.settings.switch_on:
            own |= {"switch_on": method, **self.run.training("finetune")}
            code += run.tunings
        chosen = self._compare(method, own, code, **trained)
        exported = {**trained, "chosen": chosen}
        own = {"method": method, "decode": run.decoding["decode"]}
        run.add(
            "export",
            "export:export_comparison",
            own,
            [run.body, *run.tunings],
            exported,
            f"-{method}",
        )
        return chosen

    def _retrain(
        self, method: str, ending: str, cell: Mapping[str, Any], aids: Mapping[str, Job]
    ) -> Job:
        run, name, start = self.run, f"-{method}{ending}", self.models["ce"]
        settings = {key: value for key, value in cell.items() if key not in _LOOP_AXES}
        own = {"retrain": {"method": method, "settings": settings}}
        # An aid's own entries include what its files are loaded with.
        code = [
            RETRAININGS[method],
            run.body,
            *(n for aid in aids.values() for n in aid.entries[1:]),
        ]
        if pretraining := traits(method)["PRETRAINING"]:
            read = {key: settings[key] for key in pretraining[1:]}
            first = {"retrain": {"method": method, "settings": read}} | run.training("ce")
            (own_ending,) = cells_of([{key: [value] for key, value in read.items()}])
            shared = f"-{method}{own_ending}-ce"
            start = run.add("retrain", "retrain:pretrain", first, code, aids, shared)
        loop = {key: cell[key] for key in _LOOP_AXES if key in cell}
        second = {"retrain": own["retrain"] | {"loop": loop}} | run.training("rl")
        return run.add("retrain", "retrain:retrain", second, code, {**aids, "start": start}, name)

    def _compare(self, name: str, own: dict[str, Any], code: list[str], **models: Job) -> Job:
        run, scoring = self.run, self.scoring
        rule = traits(name)["SELECT"] if name in COMPARISONS else "r_at_1"
        shared: dict[str, Any] = {
            key: own.pop(key) for key in ("precision", "vocabulary", "finetune") if key in own
        }
        params: dict[str, Any] = {
            **run.choosing,
            **scoring.params,
            **shared,
            "compare": own | {"rule": rule},
        }
        needs: dict[str, Input] = {**scoring.needs, **models, "said": (self.said, "rl.json")}
        uses = [run.decoder, run.body, *code, *scoring.code]
        return run.add("compare", "compare:compare", params, uses, needs, f"-{name}")
