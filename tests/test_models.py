import json
import pickle

import numpy as np
import pytest
import torch

import capswitch
from capswitch.core.errors import CapswitchError
from capswitch.data.batches import Forced, Regions, Sentences
from capswitch.data.vocabulary import Vocabulary
from capswitch.decoding.beam import beam_search
from capswitch.decoding.decoder_state import DecoderState
from capswitch.decoding.sampling import greedy
from capswitch.models import stepwise
from capswitch.models.architectures.object_relation import relations
from capswitch.models.architectures.recurrent import advance
from capswitch.models.captioner import Captioner
from capswitch.models.classifier import Classifier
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
    features = [np.load(root / "att" / f"{each['image_id']}.npz")["feat"] for each in expected]
    regions = Regions.pad(features, CPU)

    forced = [[[*vocabulary.encode(each["forced"]), 0]] for each in expected]
    captions = Forced.of(Sentences.pad(forced), 0, CPU)
    log_probs = model.classifier(model.body(regions, captions)).log_softmax(-1)
    assert log_probs.gather(1, captions.targets[:, None])[:, 0].tolist() == pytest.approx(
        [value for each in expected for value in each["forced_logprobs"]], abs=1e-4
    )
    beams = beam_search(model, regions)
    for key, decoded in (("greedy", greedy(model, regions)), ("beam5", beams)):
        texts = [vocabulary.decode(tokens) for tokens in decoded.sentences.tokens[:, 0].tolist()]
        assert texts == [each[key] for each in expected]
    assert beams.log_probs[:, 0].tolist() == pytest.approx(
        [each["beam5_logprob"] for each in expected], abs=1e-4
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
        split.vocabulary.decode(t) in split.examples[n].tokenized for n, t in enumerate(tokens)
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


@pytest.mark.parametrize("shape", [(0,), (1,), (7, 1), (3, 5), (300,)])
def test_the_decoding_layer_gives_what_pytorchs_gives_and_follows_its_weights(shape):
    torch.manual_seed(0)
    layer, values = stepwise.Linear(256, 300), torch.randn(*shape, 512)[..., ::2]
    for _ in range(2):
        expected = torch.nn.Linear.forward(layer, values)
        with stepwise.fixed_weights():
            assert layer(values).requires_grad
            with torch.no_grad():
                torch.testing.assert_close(layer(values), expected)
        with torch.no_grad():
            layer.weight.add_(0.01)
            torch.testing.assert_close(layer(values), torch.nn.Linear.forward(layer, values))


def test_a_packed_layer_notices_a_change_to_its_weights():
    layer, values = stepwise.Linear(256, 300), torch.randn(8, 256)
    with torch.no_grad(), stepwise.fixed_weights():
        layer(values)
        layer.weight.mul_(2)
        torch.testing.assert_close(layer(values), torch.nn.Linear.forward(layer, values))


@pytest.mark.parametrize("architecture", ["att2in", "updown", "adaatt", "aoa"])
def test_gathered_gradients_are_autograds(split, architecture, monkeypatch):
    model, batch = tiny_model(split, architecture), batches_of(split)[0]
    model.body.words.requires_grad_(architecture != "aoa")
    weights = [each for each in model.parameters() if each.requires_grad]
    ours = CrossEntropy()(model, batch).loss
    monkeypatch.setattr(stepwise, "in_float32_on_cpu", lambda _: False)
    expected = torch.autograd.grad(CrossEntropy()(model, batch).loss, weights)
    torch.autograd.grad(ours, model.body.regions.weight, retain_graph=True)
    for _ in range(2):  # neither a part of the graph, nor all of it, leaves anything behind
        torch.testing.assert_close(torch.autograd.grad(ours, weights, retain_graph=True), expected)


def test_our_lstm_step_is_pytorchs():
    lstm, (said, hidden, cell) = torch.nn.LSTMCell(4, 4), torch.randn(3, 2, 1, 4)
    ours = [each[:, 0] for each in advance(lstm, [said], hidden, cell)]
    torch.testing.assert_close(ours, lstm(said[:, 0], (hidden[:, 0], cell[:, 0])))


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


def test_the_classifiers_own_loss_is_pytorchs_even_for_a_hopeless_target():
    torch.manual_seed(0)
    given = [torch.randn(*shape, requires_grad=True) for shape in [(6, 4), (9, 4), (9,)]]
    hidden, targets, factors = given[0], torch.arange(6), torch.randn(6)
    classifier = Classifier(given[1], given[2] - 500 * torch.eye(9)[0])
    theirs = torch.nn.functional.cross_entropy(classifier(hidden), targets, reduction="none")
    ours = classifier.surprise(hidden, targets)
    torch.testing.assert_close(ours, theirs)
    gradients = (torch.autograd.grad(n, given, factors, retain_graph=True) for n in (ours, theirs))
    torch.testing.assert_close(*gradients)
