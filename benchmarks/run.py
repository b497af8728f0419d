"""Time capswitch beside plain baselines, at Honda et al.'s sizes. See docs/speed.md."""

import json
import sys
import tempfile
from argparse import ArgumentParser
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import torch
from chat_decode import chat_decode
from ruamel.yaml import YAML
from torch.testing import assert_close

from capswitch.config import schema
from capswitch.core.cpu_tuning.packing import PackedWeights, fixed_weights
from capswitch.core.devices import choose_device, describe_device
from capswitch.core.machine import ask_for_huge_pages
from capswitch.data.batches import Batch, Batches, Sentences, Split
from capswitch.data.corpus import Example
from capswitch.data.features.store import FeatureStore, ImageFeatures, write_store
from capswitch.data.vocabulary import Vocabulary
from capswitch.decoding.beam import beam_search
from capswitch.decoding.decoder_state import Decoded
from capswitch.decoding.rerank import propose
from capswitch.models.captioner import Captioner
from capswitch.models.classifier import Classifier
from capswitch.models.matching.retriever import Listener
from capswitch.pipeline.template import TEMPLATE
from capswitch.switch.finetune import Grid
from capswitch.switch.losses import grid_cells
from capswitch.training.loop import LoopSettings, Trainer
from capswitch.training.objective import Objective
from capswitch.training.objectives.cross_entropy import CrossEntropy
from capswitch.training.objectives.self_critical import SelfCritical
from capswitch.training.optimiser import Schedule
from capswitch.training.rewards.cider import CiderReward

import baselines
from chat_grid import grid_vlm
from generated import WORDS, captions
from timing import Work, interleaved, products_of, profile

Pair = tuple[Work, Work]  # the ratio is the first's time over the second's
CELLS = grid_cells(["sft", "wft"], {"lr": [1e-3, 1e-4, 1e-5, 1e-6], "beta_prime": [0.1, 1.0]})
_IMAGES, _CORPUS, _STEPS = 10, 5000, 20
_CHAT_MODEL, _PICTURE_SIZE = "HuggingFaceTB/SmolVLM-256M-Instruct", 320  # small, to be quick
_SMALL = {
    "att2in": {"embedding_size": 16, "hidden_size": 16, "attention_size": 16},
    "transformer": {
        "hidden_size": 16,
        "feedforward_size": 16,
        "encoder_layers": 1,
        "decoder_layers": 1,
    },
}


class _SameBatch(Batches):
    def share(self, step: int, rank: int, processes: int) -> Batch:
        images, picks = list(range(_IMAGES)), [list(range(5))] * _IMAGES
        return Batch(0, images, picks, self.split.regions(images), self.captions(images, picks))


class Bench:
    def __init__(self, device: torch.device, folder: Path, small: bool) -> None:
        self.device, self.folder, self.sizes = device, folder, _SMALL if small else {}
        random, count = np.random.default_rng(0), 50 if small else _CORPUS
        texts = np.reshape(captions(5 * count, random), (count, 5)).tolist()
        examples = [Example(str(n), "", "train", own, own) for n, own in enumerate(texts)]
        # Beyond the one batch, images serve only the reward's document frequencies.
        shapes = [36] * _IMAGES + [1] * (count - _IMAGES)
        images = (
            ImageFeatures(str(n), random.random((size, 2048), "f4"), np.zeros((size, 4), "f4"))
            for n, size in enumerate(shapes)
        )
        write_store(folder / "features.h5", images, {})
        self.words = Vocabulary([f"w{n}" for n in range(WORDS)])
        split = Split(examples, FeatureStore(folder / "features.h5"), self.words, device)
        self.batches = _SameBatch(split, batch_size=10, captions_per_image=5, max_words=16, seed=0)
        self.batch, self.reward = self.batches[0], CiderReward()
        self.reward.prepare(self.batches)
        ended = ([[*each, 0] for each in split.encoded(n)] for n in range(count))
        self.cider = baselines.StringCider([[" ".join(map(str, n)) for n in own] for own in ended])
        cut = self.reward.references(self.batch.images).tokens
        self.references = [baselines.as_strings(own) for own in cut]

    def model(self, architecture: str, ends: bool = True) -> Captioner:
        torch.manual_seed(0)
        model = Captioner(self.words, architecture, 2048, self.sizes.get(architecture, {}))
        model.output.bias.data[0] -= 0 if ends else 1e4
        return model.to(self.device).eval()

    def grid(self, architecture: str) -> Pair:
        model, forced = self.model(architecture), self.batch.captions
        inputs = forced.inputs.flatten(0, 1)
        targets = torch.full_like(inputs, -100).put_(forced.positions, forced.targets)
        ours = Grid(model, CELLS, precision="float32")
        theirs = baselines.with_plain_layers(self.model(architecture))
        runs = {
            name: baselines.SeparateRun(theirs, cell.lr, getattr(cell, "beta_prime", None))
            for name, cell in CELLS.items()
        }
        ours.take_step(self.batch)
        for name in (min(CELLS), max(CELLS)):  # without dropout, both take the same step
            runs[name].step(self.batch.regions.features, inputs, targets)
            moment = runs[name].optimiser.state[runs[name].head.weight]["exp_avg"]
            assert_close(ours.optimisers[name].exp_avg[0], moment, atol=1e-6, rtol=1e-3)

        def separately() -> None:
            theirs.train()
            for run in runs.values():
                run.step(self.batch.regions.features, inputs, targets)

        return separately, lambda: ours.take_step(self.batch)

    def cider_reward(self) -> Pair:
        texts = np.reshape(captions(5 * _IMAGES, np.random.default_rng(1)), (_IMAGES, 5))
        encoded = [[[*self.words.encode(n, _STEPS - 1), 0] for n in own] for own in texts]
        tokens, lengths = Sentences.pad(encoded).to(self.device)
        tokens = torch.nn.functional.pad(tokens, (0, _STEPS - tokens.shape[-1]))
        strings = baselines.as_strings(tokens.flatten(0, 1))
        truths = [each for each in self.references for _ in range(5)]
        pair = (
            lambda: self.cider(strings, truths),
            lambda: self.reward(Sentences(tokens, lengths), self.batch),
        )
        assert_close(pair[1]().flatten().cpu(), torch.tensor(pair[0]()).float())
        return pair

    def training_step(self, architecture: str, objective: Any, bfloat16: bool = False) -> Work:
        model = self.model(architecture)
        keys = dict(schema.Loop(epochs=1, lr=5e-6, schedule="constant"))
        keys |= {"precision": "float32", "keep_last": False}
        schedule = Schedule(**{field.name: keys[field.name] for field in fields(Schedule)})
        settings = LoopSettings(**{field.name: keys[field.name] for field in fields(LoopSettings)})
        objective.prepare(model, self.batches)

        class InPrecision(Objective[Captioner]):
            def __call__(self, model: Captioner, batch: Batch) -> Any:
                with torch.autocast(batch.regions.mask.device.type, torch.bfloat16, bfloat16):
                    return objective(model, batch)

        given = (InPrecision(), self.batches, schedule, settings, dict, self.folder)
        return Trainer(model, *given).take_step

    def scst_step(self) -> Pair:
        model = baselines.with_plain_layers(self.model("transformer"))
        given = (model, self.batch.regions.features, self.references, self.cider)
        with torch.no_grad():  # without dropout, and on the same samples, the losses are the same
            theirs, drawn = baselines.toolkit_scst_loss(*given)
            lengths = (1 + (drawn[:, :-1] > 0).sum(1)).view(_IMAGES, 5)
            replay = SelfCritical(self.reward)
            replay.draw = lambda *_: Decoded(
                Sentences(drawn.view(_IMAGES, 5, -1), lengths), lengths
            )
            assert_close(replay(model, self.batch).loss, theirs, atol=1e-6, rtol=1e-3)
        optimiser = torch.optim.Adam(model.train().parameters(), 5e-6)

        def toolkit() -> None:
            optimiser.zero_grad()
            baselines.toolkit_scst_loss(*given)[0].backward()
            torch.nn.utils.clip_grad_value_(model.parameters(), 0.1)
            optimiser.step()

        return toolkit, self.training_step("transformer", SelfCritical())

    def beam(self, model: Captioner, classifier: Any = None) -> Work:
        packed = PackedWeights()  # kept from batch to batch, as while a study decodes a split

        def search() -> Decoded:
            with fixed_weights(packed):
                return beam_search(model, self.batch.regions, classifier=classifier)

        return search

    def beam_transformer(self) -> Pair:
        model = self.model("transformer", ends=False)
        theirs, ours = baselines.as_pegasus(model), self.beam(model)

        @torch.no_grad()
        def generate(**options: Any) -> Any:
            embedded = model.body.regions(self.batch.regions.features).relu()
            search = {"num_beams": 5, "max_new_tokens": _STEPS, "length_penalty": 0.0}
            return theirs.generate(
                inputs_embeds=embedded,
                attention_mask=self.batch.regions.mask.long(),
                **search,
                **options,
            )

        found = generate(return_dict_in_generate=True, output_scores=True)
        assert found.sequences.shape[1] == 1 + _STEPS == 1 + ours().sentences.lengths.min()
        assert_close(ours().log_probs[:, 0], found.sequences_scores, atol=0, rtol=1e-3)
        return generate, ours

    def bp_decoding(self) -> Pair:
        model = self.model("att2in", ends=False)
        frozen = model.classifier.copy()
        tuned = Classifier(frozen.weight + 0.01 * torch.randn_like(frozen.weight), frozen.bias)
        folded = self.beam(model, tuned.plus(frozen, 1.0))
        branches = self.beam(model, lambda n: tuned(n).log_softmax(-1) + frozen(n).log_softmax(-1))
        assert_close(folded().log_probs, branches().log_probs, atol=0, rtol=1e-3)
        return self.beam(model), folded

    def rerank_cost(self) -> Pair:
        """As the flickr8k preset reranks, with a listener of its size."""
        model, regions = self.model("att2in", ends=False), self.batch.regions
        preset = YAML().load(TEMPLATE / "workflow" / "presets" / "flickr8k.yaml")["rerank"]
        options = {key: preset[key] for key in ("beam_size", "guidance")}
        sizes = {"feature_size": 2048, "text_size": 384, "hidden_size": 256, "rivals": 10_000}
        listener = Listener(self.words, **sizes, dropout=0, temperature=0.07)
        for table in (listener.rivals, listener.images.axes, listener.captions.axes):
            table.normal_(std=256**-0.5)
        listener, packed = listener.to(self.device).eval(), PackedWeights()

        def reranked() -> list[list[str]]:
            with fixed_weights(packed):
                candidates = propose(model, listener, regions, model.classifier, **options)
            return candidates.best({"length_weight": 0.5, "listener_weight": 10})

        assert {len(caption.split()) for (caption,) in reranked()} == {_STEPS}
        return reranked, self.beam(model)

    def classifier_step(self) -> Work:
        model, name = self.model("att2in"), min(CELLS)
        grid = Grid(model, {name: CELLS[name]})
        hidden = model.body(self.batch.regions, self.batch.captions).detach()
        return lambda: grid.tune(name, hidden, self.batch.captions.targets, None)

    def pairs(self, bfloat16: bool, chat_model: str) -> dict[str, Callable[[], Pair]]:
        trainings = {
            "ce_att2in": ("att2in", CrossEntropy),
            "ce_transformer": ("transformer", CrossEntropy),
            "scst_att2in": ("att2in", SelfCritical),
            "scst_transformer": ("transformer", SelfCritical),
        }

        def training(name: str, low: bool = False) -> Work:
            return self.training_step(trainings[name][0], trainings[name][1](), low)

        if bfloat16:
            return {
                f"bfloat16_{n}": lambda n=n: (training(n), training(n, True)) for n in trainings
            }
        picture_size = _PICTURE_SIZE if chat_model == _CHAT_MODEL else None
        steps = {
            "classifier_step": self.classifier_step,
            **{name: lambda name=name: training(name) for name in trainings},
            "beam_transformer": lambda: self.beam(self.model("transformer", ends=False)),
        }
        return {
            "grid_att2in": lambda: self.grid("att2in"),
            "grid_transformer": lambda: self.grid("transformer"),
            "grid_vlm": lambda: grid_vlm(chat_model, picture_size, CELLS, self.device),
            "chat_decode": lambda: chat_decode(chat_model, picture_size, self.device),
            "cider_reward": self.cider_reward,
            "scst_step": self.scst_step,
            "beam_transformer": self.beam_transformer,
            "bp_decoding": self.bp_decoding,
            "rerank_cost": self.rerank_cost,
            **{f"{n}_over_products": lambda n=n: (w := steps[n](), products_of(w)) for n in steps},
        }


def main() -> None:
    ask_for_huge_pages()  # as a study's jobs do
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("keys", nargs="*", help="only these")
    parser.add_argument("--json", action="store_true", help="print the ratios, and nothing else")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--bfloat16", action="store_true", help="our float32 over our bfloat16")
    parser.add_argument("--rounds", type=int, default=3, help="the fewest for each key")
    parser.add_argument("--seconds", type=float, default=8, help="the least time for each key")
    parser.add_argument("--profile", action="store_true", help="where each step's time goes")
    parser.add_argument("--small", action="store_true", help="tiny models, to check agreement")
    parser.add_argument("--chat-model", default=_CHAT_MODEL, help="for grid_vlm and chat_decode")
    arguments, ratios = parser.parse_args(), {}
    device, lines = choose_device(arguments.device), sys.stderr if arguments.json else sys.stdout
    print(f"{describe_device(device)}, {torch.get_num_threads()} threads", file=lines)
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(device, Path(folder), arguments.small)
        pairs = bench.pairs(arguments.bfloat16, arguments.chat_model)
        if unknown := set(arguments.keys) - pairs.keys():
            parser.error(f"{', '.join(unknown)} is none of {', '.join(pairs)}")
        for key in arguments.keys or pairs:
            pair = pairs[key]()
            first, second, ratio = interleaved(*pair, arguments.rounds, arguments.seconds)
            ratios[key] = round(ratio, 3)
            print(f"{key:32}{first:9.4f} s /{second:9.4f} s ={ratio:7.2f}", file=lines, flush=True)
            if arguments.profile and key.endswith("_over_products"):
                shares = (f"{kind} {share:.0%}" for kind, share in profile(pair[0]).items())
                print("   ", ", ".join(shares), file=lines)
            del pair  # its models, before the next are built
    if arguments.json:
        print(json.dumps(ratios))


if __name__ == "__main__":
    main()
