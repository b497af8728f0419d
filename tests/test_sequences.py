"""However the tools are mixed, a study ends with the results of a fresh run."""

import random

import pytest

from studies import STAGES, differing

PARAMETERS = [
    ("decode.beam_size", [1, 3]),
    ("finetune.lr", [[0.1], [0.01, 0.03]]),
    ("select.min_cider_share", [0.0, 1000.0]),
    ("rl.lr", [0.003, 0.01]),
    ("ce.epochs", [2, 4]),
    ("retriever.lr", [0.001, 0.02]),
    ("features.image_size", [12, 16]),
    ("vocabulary.min_count", [1, 4]),
    ("seed", [1, 2]),
]
# An edit, and whose version it raises.
UPGRADES = [
    ("report/summary.py", "fromkeys(scores, ", "fromkeys(scores, -1 + ", None),
    ("metrics/surface.py", "scale=1", "scale=1 + 1", "surface"),
    ("switch/losses.py", "tuned.plus(frozen, ", "tuned.plus(frozen, 0.5 * ", "wft"),
    ("training/rewards/cider.py", "pair_scores.sum(-1)", "pair_scores.sum(-1) ** 2", "rl"),
    ("models/architectures/att2in.py", "output_gate * ", "output_gate * 0.9 * ", "att2in"),
    ("data/features/backbone.py", "[contrast, ", "[contrast, 2 * ", "features"),
]


class Steps:
    def __init__(self, study, chance):
        self.study, self.chance = study, chance
        self.commits = [study.run("git", "rev-parse", "HEAD").strip()]

    def edit_a_parameter(self):
        key, values = self.chance.choice(PARAMETERS)
        self.study.set({key: self.chance.choice(values)})
        return key

    def edit_the_data(self):
        self.study.edit_caption(self.chance.randrange(56), "a red dog near a blue ball at night")

    def upgrade(self):
        *edit, name = self.chance.choice(UPGRADES)
        self.study.edit_source(*edit)
        if name:
            self.study.raise_version(name)
        return edit[0]

    def snakemake(self):
        self.study.run("snakemake")

    def run_part_of_it(self):
        rule = self.chance.choice(STAGES)
        self.study.run("snakemake", "--until", rule)
        return rule

    def force_a_rule(self):
        rule = self.chance.choice(STAGES)
        self.study.run("snakemake", "--forcerun", rule)
        return rule

    def dvc_repro(self):
        self.study.run("dvc", "repro")

    def commit(self):
        self.commits.append(self.study.commit())

    def check_out_an_older_commit(self):
        self.study.run("git", "checkout", "--quiet", "--force", self.chance.choice(self.commits))
        self.study.run("dvc", "checkout", "--force")

    def delete_an_output(self):
        files = (path for path in self.study.results.rglob("*") if path.is_file())
        by_folder = {}
        for path in sorted(files):
            by_folder.setdefault(path.parent, []).append(path)
        chosen = self.chance.choice(self.chance.choice(list(by_folder.values())))
        chosen.unlink()
        return str(chosen.relative_to(self.study.results))

    def touch_every_file(self):
        self.study.touch_everything()


@pytest.mark.trials(0)
def test_a_random_sequence_ends_with_the_results_of_a_fresh_run(study, tmp_path, trial):
    # Under some of these parameters no validation beats CE, and RL would pass its weights on.
    study.edit_source("stages/rl.py", 'rl, "rl")', 'rl, "rl", keep_last=True)')
    chance = random.Random(trial)
    steps = Steps(study, chance)
    for name in chance.choices([name for name in vars(Steps) if name[0] != "_"], k=6):
        print(name, getattr(steps, name)() or "")
    last = chance.choice([steps.snakemake, steps.dvc_repro])
    print("ending with", last.__name__)
    last()
    assert differing(study.outputs(), study.from_scratch(tmp_path / "fresh").outputs()) == []
    assert study.rl_changed_the_weights(f"att2in-seed{study.summary()[0]['seed']}")
