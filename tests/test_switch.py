import math

import pytest
import torch

from capswitch.decoding.beam import beam_search
from capswitch.models.classifier import Classifier
from capswitch.switch.finetune import Grid
from capswitch.switch.losses import AntiFocal, Focal, Simple, TauNorm, Weighted, grid_cells
from capswitch.switch.selection import Bounds, choose_cell

from helpers import MODELS, batches_of, copy_weights, same_weights, tiny_model

every_architecture = pytest.mark.parametrize("architecture", MODELS)
CELLS = grid_cells(["sft", "wft"], {"lr": [0.1, 0.01], "beta_prime": [0.0, 1.0]})


def loss_of(cell, logits, targets, frozen_logits):
    chances = (logits + cell.frozen_weight * frozen_logits).softmax(-1)
    return cell.word_loss(chances.gather(1, targets[:, None])).mean()


def six_words(true_share):
    return torch.tensor([[true_share, *[(1 - true_share) / 5] * 5]]).log()


@pytest.mark.parametrize(("frozen", "expected"), [(0.9, 0.0220), (0.5, 0.1823), (0.1, 1.0296)])
def test_the_bp_loss_has_the_papers_values(frozen, expected):
    arguments = (six_words(0.5), torch.tensor([0]), six_words(frozen))
    assert loss_of(Weighted(1.0, 1.0), *arguments).item() == pytest.approx(expected, abs=5e-5)
    assert loss_of(Simple(1.0), *arguments).item() == pytest.approx(0.6931, abs=5e-5)


@every_architecture
@pytest.mark.parametrize("beta_prime", [0.1, 1.0])
def test_the_folded_classifier_decodes_as_the_two_branch_product(split, architecture, beta_prime):
    model, cell = tiny_model(split, architecture), Weighted(0.1, beta_prime)
    frozen = model.classifier.copy()
    tuned = Grid(model, {"cell": cell}).train(batches_of(split), epochs=3)["cell"]

    def product(hidden):
        return tuned(hidden).log_softmax(-1) + (beta_prime * frozen(hidden)).log_softmax(-1)

    folded, branches = (
        beam_search(model, split.regions(range(16)), classifier=each, length_penalty="average")
        for each in (cell.methods(tuned, frozen)["wft_bp"], product)
    )
    assert folded.sentences.lengths.max() > 2
    assert torch.equal(folded.sentences.tokens, branches.sentences.tokens)
    torch.testing.assert_close(folded.log_probs, branches.log_probs, atol=1e-4, rtol=0)


@every_architecture
@pytest.mark.parametrize("noisy", [False, True])
def test_a_cell_in_the_grid_equals_it_alone_and_the_model_is_untouched(split, architecture, noisy):
    model = tiny_model(split, architecture, dropout=0.3)
    before = copy_weights(model)
    together = Grid(model, CELLS, noisy=noisy).train(batches_of(split))
    assert len(together) == 6
    for name, cell in CELLS.items():
        alone = Grid(model, {name: cell}, noisy=noisy).train(batches_of(split))[name]
        assert same_weights(alone._asdict(), together[name]._asdict())
        assert not torch.equal(alone.weight, model.output.weight)
    assert same_weights(model.state_dict(), before)
    assert torch.equal(together["wft-lr0.1-beta_prime0.0"].weight, together["sft-lr0.1"].weight)


def test_one_pass_of_the_body_serves_the_whole_grid(split):
    model, passes = tiny_model(split), []
    model.body.regions.register_forward_hook(lambda *_: passes.append(1))
    Grid(model, CELLS).train(batches_of(split))
    assert len(passes) == batches_of(split).per_epoch


@every_architecture
def test_the_noisy_procedure_differs_by_dropout_alone(split, architecture):
    batch = batches_of(split)[0]
    for dropout in (0.0, 0.5):
        body = tiny_model(split, architecture, dropout=dropout).body.train()
        own, frozen = body.teacher_force(batch.regions, batch.captions, passes=2)
        assert torch.equal(own, frozen) == (dropout == 0)


def test_selection_takes_the_best_recall_above_the_cider_floor():
    scores = {
        "babble": {"cider": 2.0, "r_at_1": 30.0},
        "bold": {"cider": 40.0, "r_at_1": 17.0},
        "as bold, but better": {"cider": 45.0, "r_at_1": 17.0},
        "timid": {"cider": 55.0, "r_at_1": 12.0},
    }
    assert choose_cell(scores, Bounds(0)) == "babble"
    assert choose_cell(scores, Bounds(27)) == "as bold, but better"
    assert choose_cell(scores, Bounds(99)) == "timid"


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        (Focal(0, 1.0), 0.75),
        (Focal(0, 2.0), 0.75**2),
        (AntiFocal(0, 1.0, 1.0), 1.25),
        (AntiFocal(0, 2.0, 4.0), 4.0),
    ],
)
def test_the_focal_losses_by_hand(cell, expected):
    assert cell.word_loss(torch.tensor(0.25)).item() == pytest.approx(expected * math.log(4))
    assert cell.gradient_scales(torch.tensor([0.0, 1.0])).isfinite().all()


@pytest.mark.parametrize(
    "cell", [Simple(0.01), Weighted(0.01, 0.7), Focal(0.01, 0.5), AntiFocal(0.01, 2.0, 3.0)]
)
def test_the_fused_step_equals_autograd_and_pytorchs_adam(split, cell):
    model, batches = tiny_model(split), batches_of(split)
    tuned = Grid(model, {"": cell}, clip=0.02).train(batches)[""]
    frozen = model.classifier.copy()
    optimiser = torch.optim.Adam(model.output.parameters(), cell.lr)
    for batch in (batches[step] for step in range(batches.per_epoch)):
        hidden = model.body(batch.regions, batch.captions).detach()
        optimiser.zero_grad()
        loss_of(cell, model.classifier(hidden), batch.captions.targets, frozen(hidden)).backward()
        torch.nn.utils.clip_grad_value_(model.output.parameters(), 0.02)
        optimiser.step()
    torch.testing.assert_close(tuned, model.classifier, atol=1e-4, rtol=0)


def test_neutral_settings_give_sft_and_the_rl_classifier(split):
    cells = {"sft": Simple(0.01), "focal": Focal(0.01, 0.0), "anti": AntiFocal(0.01, 1.0, 0.0)}
    model = tiny_model(split)
    tuned = Grid(model, cells | {"tau": TauNorm(0.0)}).train(batches_of(split))
    for name in ("focal", "anti"):
        torch.testing.assert_close(tuned[name], tuned["sft"])
    same = TauNorm(0.0).methods(tuned["tau"], model.classifier)["tau_norm"]
    assert all(map(torch.equal, same, model.classifier))


def test_tau_norm_by_hand():
    frozen = Classifier(torch.tensor([[0.0, 4], [0, 0], [-9, 0]]), torch.tensor([-4.0, 0, 0.25]))
    weight, bias = TauNorm(0.5).methods(frozen, frozen)["tau_norm"]
    assert (weight.tolist(), bias.tolist()) == ([[0, 2], [0, 0], [-3, 0]], [-2, 0, 0.5])
