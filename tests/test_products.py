import pytest
import torch
from torch.testing import assert_close

from capswitch.core import products
from capswitch.models.matching.retriever import summed_states

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")


@pytest.fixture(autouse=True)
def always_onednn(monkeypatch):
    monkeypatch.setattr(products, "_mkl_is_slow", lambda: True)
    monkeypatch.setattr(products, "_FEWEST_MULTIPLICATIONS", 1)


def laid_out(rows, columns, layout):
    if layout == "transposed":
        return torch.randn(columns, rows).T
    if layout == "repeated":
        return torch.randn(1, columns).expand(rows, -1)
    return torch.randn(rows, columns + (layout == "sliced"))[:, :columns]


@pytest.mark.parametrize("left_layout", ["plain", "transposed", "sliced", "repeated"])
@pytest.mark.parametrize("right_layout", ["plain", "transposed", "sliced", "repeated"])
def test_products_and_two_derivatives_are_pytorchs(left_layout, right_layout):
    torch.manual_seed(0)
    for rows, inner, columns in [(40, 30, 3), (6, 5, 50), (2, 1, 7), (8, 9, 1)]:
        left, right = laid_out(rows, inner, left_layout), laid_out(inner, columns, right_layout)
        for given in [(left, right), (left.unflatten(0, (2, -1)), right, torch.randn(columns))]:
            given = [each.detach().requires_grad_() for each in given]
            assert products.by_onednn(*given[:2])
            found = []
            for result in (products.product(*given), given[0] @ given[1] + sum(given[2:])):
                first = torch.autograd.grad(result.relu_().square().sum(), given, create_graph=True)
                found.append((result, first, torch.autograd.grad(first[1].sum(), given)))
            assert_close(*found, atol=1e-3, rtol=1e-4)


def test_the_retrievers_gru_gives_pytorchs_states_and_gradients():
    torch.manual_seed(0)
    gru, lengths = torch.nn.GRU(6, 6, batch_first=True), torch.tensor([3, 1, 7, 3, 5])
    words = torch.randn(5, 8, 6, requires_grad=True)
    theirs = (gru(words)[0] * (torch.arange(8) < lengths[:, None])[..., None]).sum(1)
    found = [
        (each, torch.autograd.grad(each.square().sum(), [words, *gru.parameters()]))
        for each in (summed_states(gru, words, lengths), theirs)
    ]
    assert_close(*found)
