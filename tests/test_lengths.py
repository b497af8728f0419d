"""How long captions may be, and what a key that params.yaml leaves out means."""

import json

import pytest

from capswitch.api.workspace import preset_params
from capswitch.config.history import FORMER_DEFAULTS, PARAMS_VERSION
from capswitch.config.loading import default_values, flatten, parse_yaml, validate
from capswitch.data.corpus import Corpus
from capswitch.data.lengths import captions_cut, length_cautions, with_limits, word_limit

from helpers import command, command_json, example, write_pictures


def corpus_of(*lengths, word="dog"):
    examples = [example(n, " ".join([word] * length)) for n, length in enumerate(lengths)]
    return Corpus([*examples, example("held out", "cat " * 300, split="test")])


@pytest.mark.parametrize(
    ("lengths", "limit", "cut"),
    [
        ([5, 9], 16, 0),
        ([45] * 6, 45, 0),
        ([20] * 199 + [28], 28, 0),
        ([20] * 199 + [900], 30, 1),
        ([900] * 3, 400, 3),
    ],
)
def test_auto_covers_all_training_captions_but_outliers(lengths, limit, cut):
    assert word_limit(corpus_of(*lengths), "auto") == limit
    assert captions_cut(corpus_of(*lengths), "auto") == cut


def test_the_steps_follow_the_words_and_a_subword_model_gets_more():
    params = {"model": "att2in", "rerank": {"decode": {"max_steps": "auto"}}, "precision": "auto"}
    filled = with_limits(params, corpus_of(45))
    assert filled == {**params, "rerank": {"decode": {"max_steps": 49}}}
    params = {"model": "pretrained", "decode": {"max_steps": "auto"}}
    assert with_limits(params, corpus_of(5))["decode"] == {"max_steps": 48}
    assert with_limits(params, corpus_of(45))["decode"] == {"max_steps": 90}
    assert with_limits(params, corpus_of(45, word="собака"))["decode"] == {"max_steps": 292}


def test_each_limit_that_cuts_captions_is_counted():
    corpus = corpus_of(10, 10, 18, 30)
    (cut,) = length_cautions(corpus, {"vocabulary.max_words": 16, "decode.max_steps": 20})
    assert "cuts 2 of 4 captions (50.0%) to 16 words" in cut
    (short,) = length_cautions(corpus, {"vocabulary.max_words": "auto", "decode.max_steps": 20})
    assert "decode.max_steps ends a caption after 20 tokens, but 1 of 4" in short
    assert not length_cautions(corpus, {"vocabulary.max_words": 30, "decode.max_steps": "auto"})


def preset(name, *settings):
    return validate(parse_yaml(preset_params(name, settings), name), name)


def test_presets_for_a_users_data_follow_it_and_the_papers_keep_16():
    for name in ("photos", "pretrained", "vlm"):
        params = preset(name)
        assert params.vocabulary.max_words == params.decode.max_steps == "auto"
        assert params.rl.max_steps == "auto"
    for name in ("flickr8k", "coco", "diversity", "flickr8k_comparisons", "flickr8k_systems"):
        params = preset(name)
        assert (params.vocabulary.max_words, params.decode.max_steps) == (16, 20)
        assert params.rl.max_steps == 20
    assert preset("flickr8k", "vocabulary.max_words=40").rl.max_steps == 44


def write_data(folder, caption):
    write_pictures(folder, names := [f"{n}.png" for n in range(10)])
    (folder / "captions.csv").write_text("".join(f"{name},{caption}\n" for name in names))


def test_check_counts_what_is_cut(tmp_path, capsys):
    write_data(tmp_path, "a long story " * 15)
    assert command_json(capsys, "check", tmp_path)["captions_cut"] == 0
    report = command_json(capsys, "check", tmp_path, "--set=vocabulary.max_words=16")
    assert report["captions_cut"] == report["splits"]["train"] > 0


def test_a_script_without_spaces_stops_until_characters_are_chosen(tmp_path, capsys):
    write_data(tmp_path, "一只狗在草地上跑")
    assert "tokenizer to characters" in command(capsys, "check", tmp_path, fails=True).out
    command(capsys, "check", tmp_path, "--set=vocabulary.tokenizer=characters")


def test_a_study_on_long_captions_writes_them_whole(study):
    story = " ".join(f"word{n}" for n in range(18))
    path = study.data / "dataset_scenes.json"
    document = json.loads(path.read_text())
    for image in document["images"]:
        for sentence in image["sentences"]:
            sentence["raw"] += f" {story}"
    path.write_text(json.dumps(document))
    study.set({"vocabulary.max_words": "auto", "ce.epochs": 10, "ce.lr": 0.02, "ce.decay": 1.0})
    study.run("snakemake")
    captions = json.loads((study.results / "decode_test/att2in-seed0/ce.json").read_text())
    assert all(each["caption"].endswith(story) for each in captions)
    assert all(len(each["caption"].split()) > 20 for each in captions)
    manifest = json.loads((study.results / "export/att2in-seed0/switch.json").read_text())
    assert manifest["decode"]["max_steps"] == 10 + 18 + 4


@pytest.mark.parametrize("header", [{}, {"version": 1}])
def test_a_file_of_version_1_keeps_what_its_absent_keys_meant(header):
    values = flatten(validate({**header, "vocabulary": {"max_words": 30}}, "").model_dump())
    assert values.items() >= FORMER_DEFAULTS[1].items()
    following = validate({**header, "vocabulary": {"max_words": "auto"}}, "")
    assert following.rl.max_steps == "auto"


def test_a_new_study_has_the_best_defaults_that_we_know():
    bare, best = validate({"version": PARAMS_VERSION}, ""), preset("flickr8k")
    assert bare.dial.no_stutter
    assert bare.rerank.prefer_ended
    assert preset("scenes").rerank.prefer_ended
    assert bare.distil.model_dump(exclude={"enabled"}) == best.distil.model_dump(
        exclude={"enabled"}
    )
    assert bare.retriever.batch_size == preset("photos").retriever.batch_size
    defaults = flatten(default_values())
    assert all(defaults[key] != former for key, former in FORMER_DEFAULTS[1].items())
