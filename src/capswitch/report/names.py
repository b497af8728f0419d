"""What people call our models, methods and scores."""

MODELS = {"att2in": "Att2in", "updown": "UpDown", "transformer": "Transformer", "human": ""}

METHODS = {
    "ce": "CE",
    "rl": "RL",
    "sft": "+ sFT",
    "wft": "+ wFT",
    "wft_bp": "+ wFT, BP decoding",
    "reranked": "+ reranked (ours)",
    "human": "Human",
    "references": "References",
}

SCORES = {
    "unique_1": "Unique-1",
    "unique_s": "Unique-S",
    "length": "Length",
    "cider": "CIDEr",
    "judge_r_at_1": "Judge R@1",
    "judge_r_at_5": "Judge R@5",
    "judge_r_at_10": "Judge R@10",
    "r_at_1": "R@1",
    "r_at_5": "R@5",
    "r_at_10": "R@10",
    "bleu_4": "BLEU-4",
    "rouge_l": "ROUGE-L",
    "meteor": "METEOR",
    "spice": "SPICE",
    "berts_plus": "BERTS+",
    "berts_like": "BERTS-like",
    "tiger_like": "TIGEr-like",
    "clip_score": "CLIPScore",
    "clip_like_score": "CLIP-like",
    "ref_clip_score": "RefCLIPScore",
    "ref_clip_like_score": "RefCLIP-like",
    "rep": "Rep %",
    "bad_endings": "Bad endings %",
    "oor_number": "OOR number",
    "oor_rank": "OOR rank",
    "recovered": "With a recovered word %",
    "recovered_supported": "Recovered words supported %",
    "reference_coverage": "Reference coverage %",
    "vaguer_than_references": "Vaguer than references %",
    "vaguer_than_base": "Vaguer than base %",
    "sharper_than_base": "Sharper than base %",
}

COUNTS = ("unique_1", "unique_s", "oor_number")


def model_name(model: str) -> str:
    return MODELS.get(model, model)


def method_name(method: str) -> str:
    return METHODS.get(method, method)


def plain_method_name(method: str) -> str:
    """For use away from the row of its base."""
    return method_name(method).removeprefix("+ ")


def number(score: str, value: float) -> str:
    return f"{value:,.0f}" if score in COUNTS else f"{value:.1f}"
