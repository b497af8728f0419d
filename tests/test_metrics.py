"""Each metric against values worked out by hand, or against a library that we did not write."""

import json
import math
from collections import Counter

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from sklearn.metrics import ndcg_score

import capswitch
from capswitch.data.batches import ForcedCaptions, Sentences
from capswitch.metrics.berts import ImageScorer, WordPieces
from capswitch.metrics.evaluation import Evaluation, System
from capswitch.metrics.image_text import PretrainedImageText
from capswitch.metrics.retrieval import retrieval_ranks
from capswitch.metrics.scoring import score_systems
from capswitch.metrics.tiger import grounding_similarity
from capswitch.metrics.user_retriever import UserRetriever
from capswitch.models.matching.matcher import Matcher

from helpers import CPU, FEATURE_SIZE, example, write_pictures

REFERENCES = {"0": ["a red dog", "a dog runs"], "1": ["a cat", "a red cat"], "2": ["a bird"] * 2}
CAPTIONS = {"0": "a dog", "1": "a red cat", "2": "a dog runs"}
WORDS = ["a", "red", "dog", "runs", "cat", "bird"]


def values(metric, captions, references=None, base=None, **options):
    groups = references or [["x"]] * len(captions)
    evaluation = Evaluation([example(n, *each) for n, each in enumerate(groups)], **options)
    system = System(captions, captions, base and System(base, base))
    columns = score_systems(evaluation, [metric], {"": system}).columns[""]
    return {name: column.value for name, column in columns.items()}


def test_surface_counts():
    found = values("surface", ["a dog runs", "a dog runs", "a cat with a", ""])
    rep = 100 * (1 / 4) / 4 / 4  # one of four words, in one of four orders, in one of four captions
    assert found == {"unique_1": 5, "unique_s": 3, "length": 2.5, "bad_endings": 50, "rep": rep}


def test_out_of_reference_tokens_are_counted_and_ranked():
    counts = Counter(a=9, dog=5, cat=5, emu=1)
    found = values("oor", ["cat cat dog", "yak"], [["a dog"], ["a cat"]], training_counts=counts)
    assert found == {"oor_number": 3, "oor_rank": pytest.approx((1 + 1 + 4) / 3)}


def test_recovered_words_are_those_that_the_base_says_for_no_image():
    references = [["a red pug", "a pug", "a dog", "it"], ["a cat"]]
    found = values("coverage", ["a blue pug", "a dog"], references, base=["a dog", "a cat"])
    assert found == {"recovered": 50, "reference_coverage": 50, "recovered_supported": 50}


def test_the_human_row_is_never_scored_against_itself():
    examples = [example(0, "a", "b", "c"), example(1, "d", "e"), example(2, "alone")]
    rest, human = Evaluation(examples).hold_out_human()
    assert rest.ids == ["0", "1"]
    for whole, others, said in zip(examples, rest.examples, human.words, strict=False):
        assert sorted([*others.captions, said]) == whole.captions
    assert Evaluation(examples[1:]).hold_out_human() is None


def test_ranks_are_among_all_images_and_a_tie_earns_nothing():
    prefers_earlier = -np.arange(20.0) * np.ones((20, 1))
    assert retrieval_ranks(prefers_earlier, np.eye(20), range(20))[0].tolist() == list(range(20))
    assert retrieval_ranks(np.ones((1, 4)), np.ones((20, 4)), [0] * 20)[0].tolist() == list(
        range(20)
    )


def test_half_precision_embeddings_are_compared_in_float32():
    images = np.array([[1, 0.01], [1, 0.02]], dtype=np.float16)
    assert len(set((images @ images.T).ravel())) == 1
    assert retrieval_ranks(images, images, [0, 1])[0].tolist() == [0, 0]


def test_tiger_has_scikit_learns_ndcg_and_three_quarters_for_equal_groundings():
    ours, theirs = np.random.default_rng(0).normal(size=(2, 9))
    assert grounding_similarity(theirs, theirs) == pytest.approx(0.75)
    log_p, log_q = (torch.tensor(each).log_softmax(0) for each in (theirs, ours))
    distance = torch.kl_div(log_q, log_p, log_target=True, reduction=2)
    distance += math.log(np.linalg.norm(theirs) / np.linalg.norm(ours))
    order = ndcg_score([theirs - theirs.min()], [ours])
    expected = (order + 1 - torch.sigmoid(1.5 * distance)) / 2
    assert grounding_similarity(ours, theirs) == pytest.approx(float(expected))


def test_the_matchers_score_ignores_padding_and_other_images(split):
    torch.manual_seed(0)
    model = Matcher(split.vocabulary, FEATURE_SIZE, 6, 0.0)
    captions = [split.encoded(n)[:1] for n in (0, 9, 14)]
    together = model.all_pairs(
        split.regions([0, 9, 14]), ForcedCaptions.of(Sentences.pad(captions), 0, CPU)
    )
    alone = model.ground(split.regions([0]), ForcedCaptions.of(Sentences.pad(captions[:1]), 0, CPU))
    assert together[0, 0, 0].item() == pytest.approx(alone.mean().item(), abs=1e-6)


def test_berts_plus_extends_each_reference_and_drops_what_is_unmatched():
    dog, runs, far = np.eye(3, dtype=np.float32)
    score = ImageScorer([WordPieces(["dog"], dog[None]), WordPieces(["runs"], runs[None])])
    candidate = WordPieces(["x"], (0.6 * dog + 0.8 * runs)[None])
    assert score(candidate, {"dog": 3, "runs": 1}) == pytest.approx(0.65 * 0.7)
    half = WordPieces(["x"], (0.6 * dog + 0.8 * far)[None])
    assert score(half, {"dog": 3, "runs": 1}) == pytest.approx(0.6 * 0.6)


@pytest.fixture
def tiny(tmp_path, monkeypatch):
    """A folder with pictures, and a small random CLIP and BERT."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    write_pictures(tmp_path / "images", [f"{n}.png" for n in REFERENCES])
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    sizes |= {"num_hidden_layers": 1}
    text = sizes | {"vocab_size": len(tokens), "bos_token_id": 2, "eos_token_id": 3}
    vision = sizes | {"image_size": 8, "patch_size": 4}
    torch.manual_seed(3)
    config = transformers.CLIPConfig(text_config=text, vision_config=vision, projection_dim=4)
    transformers.CLIPModel(config).save_pretrained(tmp_path / "clip")
    processor = {"image_processor_type": "CLIPImageProcessor", "size": 8, "crop_size": 8}
    (tmp_path / "clip" / "preprocessor_config.json").write_text(json.dumps(processor))
    transformers.BertModel(transformers.BertConfig(**text)).save_pretrained(tmp_path / "bert")
    for name in ("clip", "bert"):
        tokenizer = transformers.BertTokenizer({token: n for n, token in enumerate(tokens)})
        tokenizer.save_pretrained(tmp_path / name)
    return tmp_path


def test_clip_scores_follow_the_models_own_logits_and_a_stand_in_has_its_own_name(tiny):
    folder = tiny / "clip"
    scores = capswitch.score(
        CAPTIONS,
        REFERENCES,
        metrics=["clip_score", "ref_clip_score", "judge"],
        images=tiny / "images",
        clip_model=str(folder),
        judge_model=str(folder),
        clip_prefix="",
    )
    model = transformers.CLIPModel.from_pretrained(folder)
    text = transformers.BertTokenizer.from_pretrained(folder)(
        list(CAPTIONS.values()), padding=True, return_tensors="pt"
    )
    pictures = [Image.open(tiny / "images" / f"{n}.png") for n in REFERENCES]
    pixels = transformers.CLIPImageProcessorPil.from_pretrained(folder)(
        pictures, return_tensors="pt"
    )
    with torch.no_grad():
        cosines = model(**text, **pixels).logits_per_text.diag() / model.logit_scale.exp()
    assert cosines.max() > 0.1
    clip_score = 250 * cosines.clamp(min=0).mean().item()
    assert scores["clip_like_score"] == pytest.approx(clip_score, abs=1e-3)
    assert scores["judge_cosine"] == pytest.approx(100 * cosines.mean().item(), abs=1)
    assert 0 < scores["ref_clip_like_score"] <= 250
    assert not {"clip_score", "ref_clip_score"} & scores.keys()


def test_clip_scores_embed_ptb_tokens(tiny):
    def scores(spell):
        return capswitch.score(
            {image: spell(caption) for image, caption in CAPTIONS.items()},
            {image: [spell(text) for text in texts] for image, texts in REFERENCES.items()},
            metrics=["clip_score", "ref_clip_score"],
            images=tiny / "images",
            clip_model=str(tiny / "clip"),
        )

    plain, written = scores(str), scores(lambda text: f"{text.capitalize()}.")
    for column in ("clip_like_score", "ref_clip_like_score"):
        assert written[column] == plain[column] > 0
        assert "float16" not in plain[f"{column}_signature"]


@pytest.mark.parametrize(
    ("precision", "dtype", "label"), [("auto", torch.float16, ",float16"), ("float32", None, "")]
)
def test_clip_runs_in_float16_on_a_gpu(tiny, monkeypatch, precision, dtype, label):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr("capswitch.metrics.image_text.choose_device", torch.device)
    settings = {"clip_model": str(tiny / "clip")}
    evaluation = Evaluation([], settings=settings, device="cuda", precision=precision)
    model = PretrainedImageText(evaluation, "clip_model", float16=True)
    with model._autocast():
        assert dtype == (torch.get_autocast_dtype("cuda") if torch.is_autocast_enabled() else None)
    assert model.label == settings["clip_model"] + label


def test_each_image_and_caption_is_embedded_once_and_kept(tiny):
    def model():
        settings = {"judge_model": str(tiny / "clip")}
        return PretrainedImageText(Evaluation([], settings=settings, cache=tiny), "judge_model")

    paths = sorted((tiny / "images").iterdir())
    first = model().embed_images([], paths), model().embed_captions(["a dog", "a cat"])
    (tiny / "clip" / "model.safetensors").unlink()
    assert np.array_equal(model().embed_images([], paths[::-1]), first[0][::-1])
    assert np.array_equal(model().embed_captions(["a cat", "a cat"]), first[1][[1, 1]])


def test_a_reference_scores_full_marks_with_any_bert_but_not_under_the_published_name(tiny):
    references = {image: [caption] for image, caption in CAPTIONS.items()}
    scores = capswitch.score(CAPTIONS, references, metrics="berts_plus", bert_model=f"{tiny}/bert")
    assert scores["berts_like"] == pytest.approx(100, abs=0.01)
    assert "berts_plus" not in scores


def test_a_users_retriever_gives_the_recalls_and_a_wrong_shape_is_named(tmp_path):
    path = tmp_path / "mine.py"
    path.write_text(
        "import torch\n"
        "class Retriever:\n"
        "    def __init__(self, device): self.rows = torch.eye(3, device=device).half()\n"
        "    def embed_images(self, ids, paths): return self.rows[[int(n) for n in ids]]\n"
        "    def embed_captions(self, captions): return self.rows[[len(c) for c in captions[:2]]]\n"
    )
    retriever = ("mine", UserRetriever(path, "cpu"))
    found = values("retrieval", ["", "x", "x"], retriever=retriever)
    assert found["r_at_1"] == pytest.approx(200 / 3)
    with pytest.raises(capswitch.CapswitchError, match=r"embed_captions gave shape \(2, 3\)"):
        values("retrieval", ["", "x", "xx"], retriever=retriever)


def test_a_noun_that_gives_way_to_its_hypernym_is_vaguer():
    found = values(
        "hypernyms",
        ["two animals in a field", "a poodle runs", "a sheep is an animal", "a red cat"],
        [["two sheep"], ["a dog"], ["a sheep"], ["a kitten and a tabby"]],
        base=["two sheep in a field", "a dog runs", "a sheep", "a scarlet dog"],
    )
    assert found == {"vaguer_than_references": 50, "vaguer_than_base": 25, "sharper_than_base": 25}
