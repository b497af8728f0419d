"""The Oscar captioner, the files of its release, and a detector's regions and tags."""

import base64
import csv
import json
from argparse import Namespace

import numpy as np
import pytest
import torch
from PIL import Image
from transformers import (
    BertConfig,
    BertForMaskedLM,
    BertTokenizer,
    DetrConfig,
    DetrForObjectDetection,
    DetrImageProcessorPil,
    ResNetConfig,
)

import capswitch
from capswitch.core.errors import CapswitchError
from capswitch.data.batches import ForcedCaptions, Regions, Sentences
from capswitch.data.features.backbone import backbone_class
from capswitch.data.features.detector import pooled_within
from capswitch.data.features.files import tags_of
from capswitch.data.features.importing import import_features
from capswitch.data.features.store import FeatureStore
from capswitch.decoding.decoder_state import DecoderState
from capswitch.models.captioner import Captioner

from helpers import CPU, batches_of, command, same_weights, tiny_model

PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "dog", "cat", "##s", "on", "grass"]
CLS, SEP, MASK = 2, 3, 4
VALUES = 2054


def random_bert(**more):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2}
    config = BertConfig(vocab_size=len(PIECES), num_hidden_layers=2, **sizes, **more)
    bert = BertForMaskedLM(config).eval()
    for weight in bert.parameters():
        weight.data += 0.3 * torch.randn_like(weight)
    return bert


def save_released(folder, has_norm=False):
    """In the layout of Oscar's checkpoints. Gives the BERT, and what embeds its regions."""
    bert = random_bert(use_img_layernorm=has_norm, img_layer_norm_eps=1e-5)
    embed = torch.nn.Sequential(torch.nn.Linear(VALUES, 16), *[torch.nn.LayerNorm(16)] * has_norm)
    weights = {k: v for k, v in bert.state_dict().items() if not k.endswith("decoder.bias")}
    for name, layer in zip(("img_embedding", "LayerNorm"), embed, strict=False):
        weights |= {f"bert.{name}.{key}": each for key, each in layer.state_dict().items()}
    folder.mkdir()
    torch.save(weights | {"bert.pooler.dense.bias": torch.ones(16)}, folder / "pytorch_model.bin")
    config = {k: v for k, v in bert.config.to_dict().items() if k != "model_type"}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "vocab.txt").write_text("\n".join(PIECES) + "\n")
    lengths = {"max_seq_a_length": 40, "max_seq_length": 44, "max_img_seq_length": 3}
    trained = Namespace(**lengths, add_od_labels=True, do_lower_case=True, device=CPU)
    torch.save(trained, folder / "training_args.bin", _use_new_zipfile_serialization=False)
    return bert, embed


def plain_pass(bert, embed, caption, tags, regions):
    """Caption slots, tags and regions in one sequence, under Oscar's attention mask."""
    tokens = torch.tensor([caption + tags])
    places = torch.tensor([[*range(len(caption)), *range(40, 40 + len(tags))]])
    text = bert.bert.embeddings(tokens, token_type_ids=(places >= 40).long(), position_ids=places)
    stream = torch.cat([text, embed(regions)[None]], 1)
    sees = torch.ones(stream.shape[1], stream.shape[1], dtype=torch.bool).tril()
    sees[:, len(caption) :], sees[len(caption) :, : len(caption)] = True, False
    hidden = bert.bert.encoder(stream, attention_mask=sees[None, None]).last_hidden_state
    return bert.cls(hidden)[0, : len(caption)]


@pytest.mark.parametrize("has_norm", [False, True])
@torch.no_grad()
def test_an_imported_checkpoint_gives_the_logits_of_a_plain_bert_pass(tmp_path, capsys, has_norm):
    bert, embed = save_released(tmp_path / "released", has_norm)
    command(capsys, "import", tmp_path / "released", "--out", tmp_path / "model")
    model, caption = Captioner.load(tmp_path / "model", CPU), [CLS, 5, 6, 8, 9]
    features = [torch.randn(5, VALUES), torch.randn(2, VALUES)]
    regions = Regions.pad([n.numpy() for n in features], CPU, tags=["Dogs cat grass", "cat"])
    forced = ForcedCaptions.of(Sentences.pad([[[*caption[1:], SEP]]] * 2), CLS, CPU)
    at_once = forced.padded(model.classifier(model.body(regions, forced)))[:, 0]
    state = DecoderState(model, regions, None, width=1)
    for length, token in enumerate(caption, start=1):
        state.tokens.fill_(token)
        cached = state.advance()[:, 0]
        for image, tags in enumerate(([6, 8, 7, SEP], [7, SEP])):
            plain = plain_pass(bert, embed, [*caption[:length], MASK], tags, features[image][:3])
            for ours in (cached[image], at_once[image, length - 1]):
                torch.testing.assert_close(ours, plain[-1], atol=1e-4, rtol=1e-4)
    assert model.output.weight.data_ptr() != model.body.words.weight.data_ptr()

    np.savez(tmp_path / "tagged.npz", feat=features[1].numpy(), tags=np.array(["cat"]))
    assert len(capswitch.load(tmp_path / "model").caption(tmp_path / "tagged.npz")) == 1
    with pytest.raises(CapswitchError, match="these features have none"):
        capswitch.load(tmp_path / "model").caption(features[1].numpy())


@pytest.mark.full
def test_a_study_switches_a_released_checkpoint_on_its_tsv_files(study, capsys):
    root, random = study.root, np.random.default_rng(0)
    save_released(root / "released")
    command(capsys, "import", root / "released", "--out", root / "model")
    said = ["a dog on grass", "cats on a dog", "a cat"]
    records = [{"image_id": n, "caption": said[(n + k) % 3]} for n in range(30) for k in (0, 1)]
    (root / "mine.json").write_text(json.dumps({"annotations": records}))
    values = (base64.b64encode(n.tobytes()).decode() for n in random.random((30, 3, VALUES), "f4"))
    rows = (json.dumps({"num_boxes": 3, "features": each}) for each in values)
    (root / "feature.tsv").write_text("".join(f"{n}\t{row}\n" for n, row in enumerate(rows)))
    (root / "label.tsv").write_text("".join(f"{n}\tdog grass\n" for n in range(30)))
    files = {"base": "model", "data.path": "mine.json"}
    files |= {"features.path": "feature.tsv", "features.tags": "label.tsv"}
    study.set({key: str(root / name) for key, name in files.items()})
    study.run("snakemake")
    tested = [row["method"] for row in study.summary() if row["split"] == "test"]
    assert tested == ["rl", "sft", "wft", "wft_bp"]
    folders = (root / "model", study.results / "export" / "vinvl-seed0")
    given, exported = (Captioner.load(folder, CPU) for folder in folders)
    assert same_weights(given.state_dict(), exported.state_dict())


def test_a_checkpoints_arguments_run_no_code_and_are_not_guessed(tmp_path, capsys):
    save_released(folder := tmp_path / "released")
    torch.save(Namespace(run=print), folder / "training_args.bin")
    said = command(capsys, "import", folder, "--out", tmp_path / "model", fails=True).err
    assert "nothing was run" in said
    (folder / "training_args.bin").unlink()
    said = command(capsys, "import", folder, "--out", tmp_path / "model", fails=True).err
    assert "training_args.bin is missing" in said and not (tmp_path / "model").exists()


def test_it_starts_from_a_hugging_face_bert_and_opens_without_it(tmp_path):
    (bert := random_bert()).save_pretrained(tmp_path / "bert")
    BertTokenizer({n: i for i, n in enumerate(PIECES)}).save_pretrained(tmp_path / "bert")
    Captioner.new(None, "vinvl", 8, {"bert": str(tmp_path / "bert")}).save(tmp_path / "model", {})
    (tmp_path / "bert").rename(tmp_path / "gone")
    model = Captioner.load(tmp_path / "model", CPU)
    assert model.vocabulary.encode("a dogs") == [5, 6, 8]
    assert torch.equal(model.body.mask, bert.get_input_embeddings().weight[MASK])
    assert torch.equal(model.output.weight, bert.get_output_embeddings().weight)


@pytest.mark.parametrize("masking", ["few", "each"])
def test_no_token_sees_a_later_one(split, masking):
    model, regions = tiny_model(split, "vinvl", masking=masking), split.regions(range(16))

    def states(last):
        torch.manual_seed(0)
        captions = ForcedCaptions.of(Sentences.pad([[[1, 2, 3, 4, last, last, last]]] * 16), 0, CPU)
        hidden, taught = model.body.lesson(regions, captions)
        return taught.padded(hidden)[:, 0]

    first, second = states(5), states(6)
    assert first[:, :4].any() and torch.equal(first[:, :4], second[:, :4])
    assert not torch.allclose(first[:, 5:], second[:, 5:])


def test_oscars_lesson_has_one_to_three_slots_each_with_its_own_token(split):
    model = tiny_model(split, "vinvl", masking="few")
    captions = ForcedCaptions.of(Sentences.pad([[[1], [2] * 11, [3] * 30]]), 0, CPU)
    hidden, taught = model.body.lesson(batches_of(split, 1)[0].regions, captions)
    assert taught.targets.tolist() == [1, 2, 2, 3, 3, 3] and len(hidden) == 6


@pytest.mark.parametrize("quoted", [False, True])
def test_vinvls_tsv_files_give_regions_boxes_and_tags(tmp_path, quoted):
    values = np.random.default_rng(0).random((2, 3, VALUES), dtype=np.float32)
    encoded = (base64.b64encode(each.tobytes()).decode() for each in values)
    files = {
        "feature.tsv": [{"num_boxes": 3, "features": each} for each in encoded],
        "label.tsv": [[{"class": "hot dog", "conf": 0.9}, {"class": "café"}], []],
    }
    for name, rows in files.items():
        with (tmp_path / name).open("w", newline="") as file:
            how = {} if quoted else {"quotechar": None, "lineterminator": "\n"}
            csv.writer(file, delimiter="\t", **how).writerows(enumerate(map(json.dumps, rows), 7))
    names, path = {"8": "8.jpg", "7": "7.jpg"}, tmp_path / "features.h5"
    import_features(names, tmp_path / "feature.tsv", None, {}, path, {}, tmp_path / "label.tsv")
    store = FeatureStore(path)
    assert store.tags == {"7": "hot dog café", "8": ""}
    assert np.array_equal(store.read("8"), values[1])
    assert np.array_equal(store.read_boxes("7"), values[0, :, 2048:2052])
    with pytest.raises(CapswitchError, match=r"feature\.tsv, line 2: expected UTF-8"):
        import_features(
            names, tmp_path / "feature.tsv", None, {}, path, {}, tmp_path / "feature.tsv"
        )


def test_tags_with_a_row_for_each_object_are_refused_and_not_cut_short(tmp_path):
    (tmp_path / "tags.tsv").write_text("7\tdog\n7\tcat\n")
    with pytest.raises(CapswitchError, match="line 2: 7 again"):
        tags_of(tmp_path / "tags.tsv")


def test_a_region_is_the_mean_within_its_box():
    maps, boxes = torch.arange(8.0).view(1, 1, 2, 4), [[0, 0, 1, 1], [0.5, 0.5, 0.875, 1]]
    pooled = pooled_within(maps, torch.tensor([boxes])).flatten().tolist()
    assert pooled == pytest.approx([3.5, (6 + 7 / 2) / 1.5])


def test_a_detector_gives_regions_boxes_and_tags(tmp_path):
    torch.manual_seed(0)
    net = ResNetConfig(
        embedding_size=4, hidden_sizes=[8] * 4, depths=[1] * 4, out_features=["stage4"]
    )
    sizes = {f"{part}_{key}": 2 for part in ("encoder", "decoder") for key in ("layers", "ffn_dim")}
    labels = {0: "dog", 1: "traffic light"}
    config = DetrConfig(backbone_config=net, d_model=32, num_queries=6, id2label=labels, **sizes)
    detector = DetrForObjectDetection(config)
    detector.class_labels_classifier.bias.data[1] = 9
    for part in (detector, DetrImageProcessorPil()):
        part.save_pretrained(tmp_path)
    backbone = backbone_class(str(tmp_path))(str(tmp_path), 64, 2, CPU, "float32")
    (rows,) = backbone([backbone.prepare(Image.radial_gradient("L").convert("RGB"))]).numpy()
    _, features, boxes, tags = backbone.unpack("", rows)
    assert features.shape == (5, 8 + 32) and boxes[0].tolist() == [0, 0, 1, 1]
    assert tags == " ".join(["traffic light"] * 4)
