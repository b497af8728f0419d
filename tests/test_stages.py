"""The contract between a stage's file and the pipeline."""

import json
import re

import pytest
from pydantic import ValidationError

from capswitch.core.run_id import RunId
from capswitch.stages import finetune

from helpers import CHECKOUT
from studies import Study


def test_a_runs_name_gives_its_model_and_seed_back():
    run = RunId("my-seedling", 10)
    assert RunId.parse(str(run)) == run
    assert re.fullmatch(RunId.pattern(run.model), "my-seedling-seed10")
    assert not re.fullmatch(RunId.pattern(run.model), "my-seedling-seed010")


def test_a_stage_has_exactly_the_keys_that_it_declares():
    values = {"model": "att2in", "seed": 0, "precision": "auto", "finetune": {}}
    params = finetune.Params.model_validate(values | {"vocabulary": {"max_words": 9}})
    assert params.vocabulary.max_words == 9
    assert not hasattr(params.vocabulary, "min_count")
    assert not hasattr(params, "rl")
    with pytest.raises(ValidationError, match="min_count"):
        finetune.Params.model_validate(values | {"vocabulary": {"max_words": 9, "min_count": 1}})


def test_the_stage_in_the_developers_guide_takes_one_file_and_one_rule(tmp_path, warm_starts):
    guide = (CHECKOUT / "docs" / "development.md").read_text().partition("## Add a stage")[2]
    source, rule, _ = re.findall(r"```\w+\n(.*?)```", guide, re.DOTALL)[:3]
    study = Study.new(tmp_path)
    package = study.site / "capswitch"
    (package / "stages" / "cuts.py").write_text(source)
    with (package / "template" / "workflow" / "rules" / "data.smk").open("a") as rules:
        rules.write(rule)

    def count_cuts(changes):
        study.set(changes)
        with study.watching() as worked:
            study.run("snakemake", "results/cuts/cuts.json")
        return json.loads((study.results / "cuts" / "cuts.json").read_text()), worked

    assert count_cuts({"vocabulary.max_words": 100}) == (0, {"data", "corpus", "cuts"})
    cuts, worked = count_cuts({"vocabulary.max_words": 2})
    assert cuts > 0
    assert worked == {"cuts"}
    assert count_cuts({"rl.lr": 0.5}) == (cuts, set())
