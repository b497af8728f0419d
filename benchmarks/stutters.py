"""How many test captions stutter, and what the rule against that does to the scores.

Run it in a finished study that has the judge. Name a copy that has `dial.no_stutter: false`.
"""

import argparse
from pathlib import Path

from capswitch.metrics.columns import Column, Columns
from capswitch.metrics.evaluation import Evaluation, System
from capswitch.metrics.scoring import score_systems
from capswitch.metrics.uncertainty import compare, interval
from capswitch.pipeline.launcher import read_plan
from capswitch.stages import STAGES
from capswitch.stages.shared.generate import CaptionMaker
from capswitch.stages.shared.inputs import Inputs
from capswitch.stages.shared.outputs import read_captions, read_selection
from capswitch.stages.shared.scoring import evaluation_of
from capswitch.stages.shared.task import Task
from capswitch.stages.shared.variants import chosen_switch
from capswitch.switch.bundle import dial


def stutters(caption: str) -> bool:
    """Return whether a tokenized caption doubles a word, or has the same three words twice."""
    words = caption.split()
    triples = [tuple(words[first : first + 3]) for first in range(len(words) - 2)]
    is_doubled = any(words[place] == words[place - 1] for place in range(1, len(words)))
    return is_doubled or len(set(triples)) < len(triples)


def scores_of(evaluation: Evaluation, system: System) -> Columns:
    columns = score_systems(evaluation, ["cider", "judge"], {"": system}).columns[""]
    share = Column.mean(list(map(stutters, system.words)), "stutters")
    return {"stutters": share, "cider": columns["cider"], "judge_r_at_1": columns["judge_r_at_1"]}


def chosen_captions(folder: Path, ids: list[str]) -> dict[str, System]:
    """Return each method's captions from a folder of `decode_test`."""
    chosen = read_selection(folder)["chosen"]
    return {method: read_captions(folder, name, ids) for method, name in chosen.items()}


def dial_captions(task: Task, no_stutter: bool) -> dict[str, System]:
    """Return the test captions of the dial's mixes, which a study makes only for validation."""
    inputs, params = Inputs(task), STAGES["dial"].params(task)
    switch = chosen_switch(inputs, params.select)
    model = switch.model.without_stutters(no_stutter)
    systems = {}
    for detail in params.dial.detail:
        if 0 < detail < 1:
            classifier = dial(model.classifier, switch.classifier, detail)
            mix = switch._replace(model=model, classifier=classifier)
            systems[f"dial {detail}"] = CaptionMaker(inputs, params).generate(mix, "test")
    return systems


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("without_rule", type=Path, help="the copy")
    parser.add_argument("--run", default="att2in-seed0")
    arguments = parser.parse_args()
    plan = read_plan()
    jobs = (plan.jobs[name] for name in ("score_test/human", f"dial/{arguments.run}"))
    scoring, dialling = (Task(job, plan.context, job.folder) for job in jobs)
    test = evaluation_of(Inputs(scoring), STAGES["score_test"].params(scoring), "test")
    folder = plan.jobs[f"decode_test/{arguments.run}"].folder
    after = chosen_captions(folder, test.ids) | dial_captions(dialling, no_stutter=True)
    before = chosen_captions(arguments.without_rule / folder, test.ids)
    before |= dial_captions(dialling, no_stutter=False)

    held_out = test.hold_out_human()
    assert held_out
    human = Column.mean(list(map(stutters, held_out[1].words)), "stutters")
    print("human stutters: {:.1f} ({:.1f} to {:.1f})".format(human.value, *interval([human])))
    for method in after:
        old, new = scores_of(test, before[method]), scores_of(test, after[method])
        for key in new:
            low, high = interval([old[key]])
            change, (least, most), _ = compare([new[key]], [old[key]])
            print(
                f"{method} {key}: {old[key].value:.1f} ({low:.1f} to {high:.1f}) without the rule, "
                f"{new[key].value:.1f} with it: {change:+.1f} ({least:+.1f} to {most:+.1f})"
            )


if __name__ == "__main__":
    main()
