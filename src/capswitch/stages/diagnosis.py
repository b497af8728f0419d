"""Stage `diagnosis`: how often each system says each word, in samples for training images."""

from collections import Counter

from capswitch.core.files import write_document
from capswitch.data.batches import Split
from capswitch.decoding.sampling import sample
from capswitch.stages.shared.inputs import Inputs
from capswitch.stages.shared.systems import chosen_systems
from capswitch.stages.shared.task import Task
from capswitch.training.seeding import seed_step

_SAMPLES = 5


def run(task: Task) -> None:
    inputs, most = Inputs(task), task.params.report.sampled_images
    examples = inputs.corpus.split("train")
    examples = examples[:: -(-len(examples) // most)] if most else examples
    counts = {"references": Counter(" ".join(" ".join(n.tokenized) for n in examples).split())}
    for method, (_, _, model, classifier) in chosen_systems(inputs).items():
        seed_step(inputs.device, task.params.seed, 0)
        counts[method] = Counter()
        split = Split(examples, inputs.store_of(type(model)), model.vocabulary, inputs.device)
        for regions in split.in_order(task.params.decode.batch_size):
            steps = task.params.decode.max_steps
            drawn = sample(model, regions, _SAMPLES, classifier=classifier, max_steps=steps)
            for tokens in drawn.sentences.tokens.flatten(0, 1).tolist():
                counts[method].update(model.vocabulary.decode(tokens).split())
    frequencies, vocabulary = Counter(inputs.corpus.words("train")), model.vocabulary
    if not vocabulary.has_whole_words:
        vocabulary = inputs.vocabulary()
    words = [word for word in vocabulary.words if vocabulary.ids[word] != vocabulary.unknown]
    words.sort(key=lambda word: (-frequencies[word], word))
    listed = {name: [said[word] for word in words] for name, said in counts.items()}
    body = {"images": len(examples), "words": words, "counts": listed}
    write_document(task.out / "word_counts.json", "word counts", body, indent=None)
