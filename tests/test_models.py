import json
import pickle

import numpy as np
import pytest
import torch

import capswitch
from capswitch.core.errors import CapswitchError
from capswitch.data.batches import ForcedCaptions, Regions, Sentences
from capswitch.data.vocabulary import Vocabulary
from capswitch.decoding.beam import beam_search
from capswitch.decoding.decoder_state import DecoderState
from capswitch.decoding.sampling import greedy
from capswitch.models.architectures.object_relation import relations
from capswitch.models.captioner import Captioner
from capswitch.models.foreign.toolkit import from_toolkit
from capswitch.training.objectives.cross_entropy import CrossEntropy

from helpers import CPU, MODELS, batches_of, same_weights, talkative, tiny_model, trainer

every_architecture = pytest.mark.parametrize("architecture", MODELS)


@pytest.mark.parametrize(
    ("architecture", "count"),
    [
        ("att2in", 14_451_985),
        ("updown", 52_125_025),
        ("transformer", 54_914_832),
        ("adaatt", 17_339_665),
        ("aoa", 85_562_640),
        ("object_relation", 54_914_832 + 6 * 8 * 65),
    ],
)
def test_default_sizes_have_the_papers_parameter_counts(architecture, count):
    model = Captioner(Vocabulary([f"w{n}" for n in range(9487)]), architecture, 2048, {})
    assert sum(weight.numel() for weight in model.parameters() if weight.requires_grad) == count


@pytest.mark.parametrize("architecture", ["att2in", "updown", "transformer"])
def test_toolkit_weights_give_the_toolkits_outputs(real_data, architecture):
    root = real_data / "toolkit-checkpoints"
    folder = root / architecture
    infos = pickle.loads((folder / f"infos_{architecture}-best.pkl").read_bytes())
    weights = torch.load(folder / "model-best.pth", weights_only=True)
    model = from_toolkit(weights, vars(infos["opt"]), infos["vocab"])
    vocabulary = model.vocabulary
    expected = json.loads((folder / "expected.json").read_text())
    features = [np.load(root / "att" / f"{case['image_id']}.npz")["feat"] for case in expected]
    regions = Regions.pad(features, CPU)

    forced = [[[*vocabulary.encode(case["forced"]), 0]] for case in expected]
    captions = ForcedCaptions.of(Sentences.pad(forced), 0, CPU)
    log_probs = model.classifier(model.body(regions, captions)).log_softmax(-1)
    assert log_probs.gather(1, captions.targets[:, None])[:, 0].tolist() == pytest.approx(
        [value for case in expected for value in case["forced_logprobs"]], abs=1e-4
    )
    beams = beam_search(model, regions)
    for key, decoded in (("greedy", greedy(model, regions)), ("beam5", beams)):
        texts = [vocabulary.decode(tokens) for tokens in decoded.sentences.tokens[:, 0].tolist()]
        assert texts == [case[key] for case in expected]
    assert beams.log_probs[:, 0].tolist() == pytest.approx(
        [case["beam5_logprob"] for case in expected], abs=1e-4
    )


@every_architecture
def test_stepwise_decoding_equals_teacher_forcing(split, architecture):
    model, batch = tiny_model(split, architecture), batches_of(split)[0]
    state, steps = DecoderState(model, batch.regions, None, width=3), []
    for tokens in batch.captions.inputs.unbind(-1):
        state.tokens = tokens
        steps.append(state.advance())
    stepwise = torch.stack(steps, 2).flatten(0, 2)[batch.captions.positions]
    torch.testing.assert_close(
        stepwise, model.classifier(model.body(batch.regions, batch.captions))
    )


@every_architecture
def test_padded_regions_change_nothing(split, architecture):
    model, batch = tiny_model(split, architecture), batches_of(split)[0]
    features, mask, boxes, *_ = batch.regions
    padded = Regions(
        torch.nn.functional.pad(features, (0, 0, 0, 3), value=9.0),
        torch.nn.functional.pad(mask, (0, 3)),
        torch.nn.functional.pad(boxes, (0, 0, 0, 3)),
    )
    torch.testing.assert_close(
        model.body(padded, batch.captions), model.body(batch.regions, batch.captions)
    )


@every_architecture
def test_it_learns_to_look_at_the_image(split, architecture, tmp_path):
    model = tiny_model(split, architecture)
    lr = 0.01 if architecture == "vinvl" else 0.02  # a BERT's late norms need less
    trainer(model, CrossEntropy(), split, tmp_path, lr, epochs=40, validate_every=40).run()
    tokens = greedy(model, split.regions(range(16))).sentences.tokens[:, 0].tolist()
    right = [
        split.vocabulary.decode(caption) in example.tokenized
        for caption, example in zip(tokens, split.examples, strict=True)
    ]
    assert sum(right) >= 14


@every_architecture
def test_a_saved_model_carries_its_vocabulary(split, architecture, tmp_path):
    model = tiny_model(split, architecture)
    model.save(tmp_path / "model", {})
    loaded = Captioner.load(tmp_path / "model", CPU)
    assert same_weights(loaded.state_dict(), model.state_dict())
    assert loaded.vocabulary.words == split.vocabulary.words
    assert {path.suffix for path in (tmp_path / "model").iterdir()} == {".json", ".safetensors"}


def test_a_mistyped_or_damaged_checkpoint_is_a_failure(split, tmp_path):
    tiny_model(split).save(tmp_path / "model", {})
    with pytest.raises(CapswitchError, match=r"modle.*does not exist"):
        Captioner.load(tmp_path / "modle", CPU)
    weights = tmp_path / "model" / "weights.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(CapswitchError, match=r"weights\.safetensors is damaged"):
        Captioner.load(tmp_path / "model", CPU)
    tiny_model(split, "updown").save(tmp_path / "other", {})
    (tmp_path / "other" / "weights.safetensors").replace(weights)
    with pytest.raises(CapswitchError, match="do not fit"):
        Captioner.load(tmp_path / "model", CPU)


def test_a_file_from_a_later_format_is_refused(split, tmp_path):
    tiny_model(split).save(tmp_path, {})
    path = tmp_path / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 99}))
    with pytest.raises(CapswitchError, match="Upgrade capswitch"):
        Captioner.load(tmp_path, CPU)


def test_attention_with_next_to_no_dropout_equals_the_fused_kernel(split):
    body, batch = tiny_model(split, "transformer", dropout=1e-12).body, batches_of(split)[0]
    fused = body(batch.regions, batch.captions)
    torch.testing.assert_close(body.train()(batch.regions, batch.captions), fused)


def test_box_relations_by_hand():
    boxes = torch.tensor([[[0.0, 0, 0.5, 0.5], [0.5, 0, 0.75, 0.5]]])
    logs = torch.tensor([0.375 / 0.5, 1e-3, 2, 1]).log()
    angles = torch.tensor([100 * value / 1000 ** (j / 8) for value in logs for j in range(8)])
    expected = torch.cat([angles.sin(), angles.cos()])
    torch.testing.assert_close(relations(boxes)[0, 0, 1], expected, atol=1e-3, rtol=0)


@every_architecture
def test_only_a_body_that_needs_boxes_looks_at_them(split, architecture):
    body, batch = tiny_model(split, architecture).body, batches_of(split)[0]
    moved = batch.regions._replace(boxes=batch.regions.boxes.square())
    same = torch.equal(body(moved, batch.captions), body(batch.regions, batch.captions))
    assert same != body.needs_boxes


def test_a_feature_file_brings_its_boxes_to_the_caption(split, tmp_path):
    model, regions = talkative(split, "object_relation"), split.regions([4])
    model.save(tmp_path / "model", {"backbone": None})
    features, boxes = regions.features[0].numpy(), regions.boxes[0].numpy()
    np.savez(tmp_path / "with.npz", feat=features, boxes=boxes)
    loaded = capswitch.load(tmp_path / "model", device="cpu")
    assert torch.equal(loaded._features([tmp_path / "with.npz"]).boxes, regions.boxes)
    assert len(loaded.caption(features[:4].reshape(2, 2, -1))) == 1  # a grid has its cells
    with pytest.raises(CapswitchError, match="boxes"):
        loaded.caption(features)


@pytest.mark.parametrize("gradients", [False, True])
def test_two_steps_from_one_cache_leave_each_other_alone(split, gradients):
    body, regions = tiny_model(split, "transformer").body, split.regions(range(2))
    memory, (first, second) = body.encode(regions), torch.arange(1, 5).view(2, 2, 1)

    def after(state, *steps):
        for tokens in steps:
            hidden, state = body.step(memory, state, tokens)
        return hidden, state

    with torch.set_grad_enabled(gradients):
        expected, _ = after(body.start(memory, 1), *[first] * 12)
        _, trunk = after(body.start(memory, 1), first)
        _, branch = after(trunk, first)
        after(trunk, second)
        found, _ = after(branch, *[first] * 10)
    torch.testing.assert_close(found, expected)
    if gradients:
        found[..., 0].sum().backward()
        assert body.words.weight.grad.any()
