"""A trainable weight that the loss does not use."""

import pytest
import torch

from capswitch.training.objectives.cross_entropy import CrossEntropy

from helpers import same_weights, tiny_model, trainer


@pytest.mark.parametrize("part", ["body", "output"])
def test_it_stays_as_it_is_and_changes_no_other(split, tmp_path, part):
    plain, extended = tiny_model(split), tiny_model(split)
    extended.get_submodule(part).spare = torch.nn.Parameter(torch.ones(3))
    trainer(plain, CrossEntropy(), split, tmp_path / "plain", keep_last=True).run()
    trainer(extended, CrossEntropy(), split, tmp_path / "extended", keep_last=True).run()
    weights = extended.state_dict()
    assert weights.pop(f"{part}.spare").tolist() == [1, 1, 1]
    assert same_weights(weights, plain.state_dict())
    assert not same_weights(weights, tiny_model(split).state_dict())
