import pytest
import torch
from torch.testing import assert_close

from capswitch.core.cpu_tuning import products

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")


@pytest.fixture(autouse=True)
def always_onednn(monkeypatch):
    monkeypatch.setattr(products, "_mkl_is_slow", lambda: True)
    monkeypatch.setattr(products, "_MIN_MULTIPLICATIONS", 1)


def laid_out(rows, columns, layout):
    if layout == "transposed":
        return torch.randn(columns, rows).T
    if layout == "repeated":
        return torch.randn(1, columns).expand(rows, -1)
    return torch.randn(rows, columns + (layout == "sliced"))[:, :columns]


def with_two_derivatives(result, operands):
    first = torch.autograd.grad(result.relu_().square().sum(), operands, create_graph=True)
    second = torch.autograd.grad(first[1].sum(), operands)
    return result, first, second


@pytest.mark.parametrize("left_layout", ["plain", "transposed", "sliced", "repeated"])
@pytest.mark.parametrize("right_layout", ["plain", "transposed", "sliced", "repeated"])
def test_products_and_two_derivatives_are_pytorchs(left_layout, right_layout):
    torch.manual_seed(0)
    for rows, inner, columns in [(40, 30, 3), (6, 5, 50), (2, 1, 7), (8, 9, 1)]:
        left = laid_out(rows, inner, left_layout)
        right = laid_out(inner, columns, right_layout)
        batched_with_bias = (left.unflatten(0, (2, -1)), right, torch.randn(columns))
        for tensors in [(left, right), batched_with_bias]:
            operands = [tensor.detach().requires_grad_() for tensor in tensors]
            assert products.prefers_onednn(*operands[:2])
            actual = with_two_derivatives(products.product(*operands), operands)
            expected = with_two_derivatives(operands[0] @ operands[1] + sum(operands[2:]), operands)
            assert_close(actual, expected, atol=1e-3, rtol=1e-4)
