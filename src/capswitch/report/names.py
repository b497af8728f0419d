"""What people call our models, methods and scores."""

import math

MODELS = {
    "att2in": "Att2in",
    "updown": "UpDown",
    "transformer": "Transformer",
    "adaatt": "AdaAtt",
    "aoa": "AoA",
    "object_relation": "Object relation",
    "pretrained": "Pretrained",
    "human": "",
}

# In the order of the tables.
METHODS = {
    "ce": "CE",
    "rl": "RL",
    "sft": "+ sFT",
    "wft": "+ wFT",
    "wft_bp": "+ wFT, BP decoding",
    "tau_norm": "+ tau-norm",
    "focal": "+ focal loss",
    "anti_focal": "+ anti-focal loss",
    "nucleus": "+ nucleus",
    "reranked": "+ reranked (ours)",
    "dial": "The dial (ours)",
    "temperature": "+ temperature",
    "top_k": "+ top-k",
    "top_p": "+ top-p",
    "diverse_beam": "+ diverse beam",
    "cider_btw": "CIDErBtw",
    "nli": "NLI",
    "disc_cap": "DiscCap",
    "joint_ce": "Joint CE",
    "only_ce": "Only CE",
    "clip_reward": "CLIP reward",
    "entropy": "Entropy bonus",
    "count_bonus": "Count bonus",
    "weighted_reward": "Weighted reward",
    "partial_off_policy": "Partial off-policy",
    "human": "Human",
    "human_ex1": "Human, ex-1",
    "human_ex2": "Human, ex-2",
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

SET_SCORES = {
    "set_cider": "Set CIDEr",
    "set_meteor": "Set METEOR",
    "set_bleu_4": "Set BLEU-4",
    "set_spice": "Set SPICE",
    "self_cider": "self-CIDEr",
    "self_cider_cosine": "self-CIDEr, cosine",
    "mbleu_4": "mBLEU-4",
    "div_1": "Div-1",
    "div_2": "Div-2",
    "human_distance": "Distance to people",
    "rho": "Rho",
}

COUNTS = ("unique_1", "unique_s", "oor_number")


def model_name(model: str) -> str:
    return MODELS.get(model, model)


def method_name(method: str) -> str:
    return " ".join(METHODS.get(part, part) for part in method.split("+"))


def method_order(method: str) -> tuple[int, int]:
    """A method on another base follows that base. Users' own methods come before people."""
    places = [[*METHODS].index(n if n in METHODS else "human") for n in method.split("+")]
    return (places[-1], places[0]) if method.startswith("rl+") else (places[0], sum(places[1:]))


def plain_method_name(method: str) -> str:
    """For use away from the row of its base."""
    return method_name(method).removeprefix("+ ")


def number(score: str, value: float) -> str:
    if math.isnan(value):
        return ""
    return f"{value:,.0f}" if score in COUNTS else f"{value:.1f}"
