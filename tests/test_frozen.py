import pytest
import torch
import transformers
from torch.testing import assert_close

from capswitch.core.cpu_tuning.frozen import finish_last_position_only, freeze

SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
PICTURES = SIZES | {"image_size": 16, "patch_size": 4, "intermediate_size": 48}
TEXTS = SIZES | {"vocab_size": 50, "intermediate_size": 48, "bos_token_id": 0, "eos_token_id": 1}


@pytest.mark.parametrize("bfloat16", [False, True])
@pytest.mark.parametrize("name", ["SiglipVision", "SiglipText", "Dinov2", "CLIPVision", "Bert"])
def test_a_frozen_model_gives_what_transformers_gives(name, bfloat16):
    if bfloat16 and not torch.cpu._is_avx512_bf16_supported():
        pytest.skip("needs bfloat16")
    torch.manual_seed(0)
    is_text = name in ("SiglipText", "Bert")
    config = getattr(transformers, f"{name}Config")(**(TEXTS if is_text else PICTURES))
    model = getattr(transformers, f"{name}Model")(config).eval()
    batch = torch.randint(50, (4, 7)) if is_text else torch.randn(4, 3, 16, 16)
    batches = batch.split([3, 1])
    with torch.no_grad():
        for weight in model.parameters():  # large enough for a wrong activation to show
            weight.add_(0.1 * torch.randn_like(weight))
        before = [model(batch).pooler_output for batch in batches]
        freeze(model)
        if name == "SiglipText":
            finish_last_position_only(getattr(model, "text_model", model).encoder.layers[-1])
        with torch.autocast("cpu", enabled=bfloat16):
            after = [model(batch).pooler_output.float() for batch in batches]
    assert_close(after, before, atol=0.1 if bfloat16 else 2e-5, rtol=0)
    activations = [getattr(module, "activation_fn", None) for module in model.modules()]
    fused = any(isinstance(activation, torch.nn.Identity) for activation in activations)
    assert fused == (name not in ("CLIPVision", "Bert"))
