"""How many test captions stutter, and what the rule against that does to the scores.

Run it in a finished study that has `distilled` and the judge. The same models decode twice.
"""

import argparse
from collections.abc import Callable, Sequence
from functools import partial

from capswitch.metrics.columns import Column
from capswitch.metrics.evaluation import Evaluation, System
from capswitch.metrics.scoring import score_systems
from capswitch.metrics.uncertainty import compare, interval
from capswitch.models.captioner import Captioner
from capswitch.models.classifier import Classifier
from capswitch.pipeline.launcher import read_plan
from capswitch.stages import STAGES
from capswitch.stages.shared.generate import CaptionMaker
from capswitch.stages.shared.inputs import Inputs
from capswitch.stages.shared.scoring import evaluation_of
from capswitch.stages.shared.task import Task
from capswitch.stages.shared.variants import chosen_reranked, chosen_switch
from capswitch.switch.bundle import dial

Decode = Callable[[bool], Sequence[str]]  # gives the test captions, with or without the rule


def stutters(caption: str) -> bool:
    """Return whether a tokenized caption doubles a word, or has the same three words twice."""
    words = caption.split()
    triples = [tuple(words[first : first + 3]) for first in range(len(words) - 2)]
    is_doubled = any(words[place] == words[place - 1] for place in range(1, len(words)))
    return is_doubled or len(set(triples)) < len(triples)


def stuttering_share(captions: Sequence[str]) -> str:
    share = Column.mean(list(map(stutters, captions)), "stutters")
    low, high = interval([share])
    return f"{share.value:.1f}% ({low:.1f} to {high:.1f})"


def decoders(task: Task) -> tuple[dict[str, Decode], dict[str, Decode]]:
    """Return the papers' methods and ours. `task` is that of the stage `distil`."""
    inputs, params = Inputs(task), STAGES["distil"].params(task)
    maker = CaptionMaker(inputs, params)
    switch = chosen_switch(inputs, params.select)
    rl = switch.model
    cell, _ = chosen_reranked(task, switch, params.select)
    student = Captioner.load(task.out, inputs.device)

    def plain(model: Captioner, classifier: Classifier, no_stutter: bool) -> Sequence[str]:
        variant = switch._replace(model=model.without_stutters(no_stutter), classifier=classifier)
        return maker.generate(variant, "test").words

    def reranked(no_stutter: bool) -> Sequence[str]:
        rerank = params.rerank.model_copy(update={"no_stutter": no_stutter})
        (system,) = maker.rerank(
            rl, cell.classifier, "test", rerank, [cell.description["settings"]]
        )
        return system.words

    published: dict[str, Decode] = {
        "rl": partial(plain, rl, rl.classifier),
        "the switch": partial(plain, rl, switch.classifier),
    }
    ours: dict[str, Decode] = {
        "distilled": partial(plain, student, student.classifier),
        "reranked": reranked,
    }
    for detail in (0.75, 0.5, 0.25):
        ours[f"dial {detail}"] = partial(plain, rl, dial(rl.classifier, switch.classifier, detail))
    return published, ours


def print_changes(test: Evaluation, before: Sequence[str], after: Sequence[str]) -> None:
    """Print the paired differences in CIDEr and in the judge's R@1."""
    # A caption that stays adds nothing to a difference, so the judge need not read it.
    pairs = [
        ("a", "a") if old == new else (old, new) for old, new in zip(before, after, strict=True)
    ]
    print(f"  {sum(old != new for old, new in pairs)} captions change")
    old_captions, new_captions = zip(*pairs, strict=True)
    systems = {"old": System(old_captions, old_captions), "new": System(new_captions, new_captions)}
    columns = score_systems(test, ["cider", "judge"], systems).columns
    for key in ("cider", "judge_r_at_1"):
        change, (low, high), _ = compare([columns["new"][key]], [columns["old"][key]])
        print(f"  {key} {change:+.2f} ({low:+.2f} to {high:+.2f})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--run", default="att2in-seed0")
    run = parser.parse_args().run
    plan = read_plan()
    jobs = (plan.jobs["score_test/human"], plan.jobs[f"distil/{run}"])
    scoring, distilling = (Task(job, plan.context, job.folder) for job in jobs)
    test = evaluation_of(Inputs(scoring), STAGES["score_test"].params(scoring), "test")
    published, ours = decoders(distilling)

    if held_out := test.hold_out_human():
        print(f"human: {stuttering_share(held_out[1].words)} stutter")
    for name, decode in ours.items():
        before, after = decode(False), decode(True)
        print(f"{name}: {stuttering_share(before)} stutter, then {stuttering_share(after)}")
        print_changes(test, before, after)
    for name, decode in published.items():
        print(f"{name}: {stuttering_share(decode(False))} stutter")


if __name__ == "__main__":
    main()
