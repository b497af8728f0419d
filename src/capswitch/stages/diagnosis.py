"""Stage `diagnosis`: how often each variant says each word, in samples for training images."""

import math
from collections import Counter

from capswitch.config.job_params import (
    Limit,
    part_of,
)
from capswitch.config.schema import Section
from capswitch.core.files import (
    write_document,
)
from capswitch.core.run_id import RunId
from capswitch.stages.shared.components import (
    Components,
    chat_versions,
    tuned_model,
)
from capswitch.stages.shared.outputs import read_selection
from capswitch.stages.shared.study import Study
from capswitch.stages.shared.task import Lineage, Task

VERSION = 1
_SAMPLES = 5  # for each image


class SampledImages(Section):
    sampled_images: int | None


class Sampling(Section):
    max_steps: Limit
    batch_size: int


class Params(Section):
    model: str
    seed: int
    report: SampledImages
    decode: Sampling


def select(study: Study, run: RunId) -> Params:
    return Params(
        model=run.model,
        seed=run.seed,
        report=part_of(study.params.report, SampledImages),
        decode=part_of(study.params.decode, Sampling),
    )


def other_versions(lineage: Lineage) -> dict[str, int]:
    return chat_versions(lineage)


def components(params: Params, lineage: Lineage) -> Components:
    return tuned_model(params.model, lineage)


def run(params: Params, task: Task) -> None:
    """Write word_counts.json, with the counts of the references and of each method's samples."""
    from capswitch.data.batches import Split
    from capswitch.decoding.sampling import sample
    from capswitch.stages.shared.inputs import Inputs
    from capswitch.stages.shared.variants import chosen_variants
    from capswitch.training.seeding import seed_step

    inputs = Inputs(task)
    examples = inputs.corpus.split("train")
    if params.report.sampled_images:
        examples = examples[:: math.ceil(len(examples) / params.report.sampled_images)]
    references = (caption for example in examples for caption in example.tokenized)
    counts = {"references": Counter(" ".join(references).split())}
    max_steps = params.decode.max_steps
    for _, description, model, classifier in chosen_variants(inputs):
        method = description["method"]
        seed_step(inputs.device, params.seed, 0)
        counts[method] = Counter()
        split = Split(examples, inputs.store_of(type(model)), model.vocabulary, inputs.device)
        batch_size = model.images_at_once(params.decode.batch_size, split, _SAMPLES, max_steps)
        for regions in split.in_order(batch_size):
            drawn = sample(model, regions, _SAMPLES, classifier=classifier, max_steps=max_steps)
            for tokens in drawn.sentences.tokens.flatten(0, 1).tolist():
                counts[method].update(model.vocabulary.decode(tokens).split())

    # List the counts from the commonest training word to the rarest.
    vocabulary = model.vocabulary if model.vocabulary.has_whole_words else inputs.vocabulary()
    frequencies = Counter(inputs.corpus.words("train"))
    words = [word for word in vocabulary.words if vocabulary.ids[word] != vocabulary.unknown]
    words.sort(key=lambda word: (-frequencies[word], word))
    names = ["references", *read_selection(task.folder("selection"))["chosen"]]
    listed = {name: [counts[name][word] for word in words] for name in names if name in counts}
    document = {"images": len(examples), "words": words, "counts": listed}
    write_document(task.out / "word_counts.json", "word counts", document, indent=None)
