"""Each rater counts once, however many files they saved."""

import json
import random
import re
import shutil
import subprocess

import pytest
from scipy import stats

from capswitch.core.files import write_document
from capswitch.report.markup import render

from helpers import command, command_json

SCREENS = 10
QUESTIONS = ("detail", "a_correctness", "a_fluency", "b_correctness", "b_fluency")
# As much of a browser as the page's script needs. It prints the files that are saved.
BROWSER = """
const stored = {}, elements = {};
const localStorage = {getItem: key => stored[key] ?? null, setItem: (key, v) => stored[key] = v};
const document = {
  getElementById: id => elements[id] ??= {},
  querySelectorAll: () => [],
  createElement: () => ({click() { console.log(this.href); }}),
};
const URL = {createObjectURL: blob => blob.text}, confirm = () => true, scrollTo = () => {};
class Blob { constructor([text]) { this.text = text; } }
function rate(value) {
  for (const name of QUESTIONS) elements.form.onchange({target: {name, value}});
  elements.next.onclick();
}
"""


def answers_of(seed):
    chance = random.Random(seed)
    return [{name: chance.randint(1, 5) for name in QUESTIONS} for _ in range(SCREENS)]


ANN, BOB = answers_of(0), answers_of(1)


@pytest.fixture
def key(tmp_path):
    screens = [{"image": f"{n}.png", "a": "rl", "b": "wft"} for n in range(SCREENS)]
    content = {"study": "s", "base": "rl", "others": ["wft"], "screens": screens}
    write_document(tmp_path / "key.json", "rating key", content)
    return tmp_path / "key.json"


def read_command(key, *saves):
    """Write a file for each (rater, answers), and return the command that reads them."""
    paths = [key.with_name(f"save-{number}.json") for number in range(len(saves))]
    for path, (rater, answers) in zip(paths, saves, strict=True):
        content = {"study": "s", "answers": answers + [{}] * (SCREENS - len(answers))}
        if rater:
            content["rater"] = rater
        write_document(path, "ratings", content)
    return ["ratings", "read", key, *paths, "--unit", "rating"]


def assert_counted(result, answers):
    details = [answer["detail"] for answer in answers]
    assert result["wft"]["n"] == len(details)
    p = stats.ttest_1samp(details, 3).pvalue
    assert result["wft"]["discriminativeness_p"] == pytest.approx(p)


@pytest.mark.parametrize("rater", ["ann", None])
def test_a_raters_partial_and_final_files_count_once(key, capsys, rater):
    half_a_screen = {"detail": 6 - ANN[7]["detail"]}
    saves = [ANN[:3], ANN, [*ANN[:7], half_a_screen], ANN]
    arguments = read_command(key, *((rater, answers) for answers in saves))
    assert_counted(command_json(capsys, *arguments), ANN)
    messages = command(capsys, *arguments).err
    assert messages.count("is left out, as") == 3
    assert "unfinished" not in messages


@pytest.mark.parametrize("raters", [("ann", "bob"), ("ann", None), (None, None)])
def test_two_raters_who_agree_on_a_few_screens_both_count(key, capsys, raters):
    bob = ANN[:4] + BOB[4:]
    arguments = read_command(key, *zip(raters, (ANN, bob), strict=True))
    assert_counted(command_json(capsys, *arguments), ANN + bob)


def test_two_raters_with_their_own_ids_both_count_however_they_agree(key, capsys):
    arguments = read_command(key, ("ann", ANN), ("bob", ANN[:2]), ("eve", ANN))
    assert_counted(command_json(capsys, *arguments), ANN + ANN[:2] + ANN)


@pytest.mark.parametrize(
    ("rater", "other_answers"),
    [
        pytest.param("ann", BOB[:2] + ANN[2:8], id="a few answers changed"),
        pytest.param(None, BOB[:2] + ANN[2:8], id="a few answers changed, and no id"),
        pytest.param("ann", BOB, id="a second person typed over the first"),
    ],
)
def test_files_that_may_be_from_one_rater_or_two_stop(key, capsys, rater, other_answers):
    arguments = read_command(key, (rater, ANN), (rater, other_answers))
    message = command(capsys, *arguments, fails=True).err
    for part in ("save-0.json", "save-1.json", "only the later file", '"rater"'):
        assert part in message


@pytest.mark.skipif(not shutil.which("node"), reason="no Node.js to run the page's script")
def test_the_page_keeps_a_raters_id_and_gives_the_next_person_a_new_one(key, capsys):
    screens = [{"picture": 0, "a": "a dog", "b": "a pug"}] * SCREENS
    page = render("rate.html", study="s", screens=screens, pictures=[""])
    script = re.search("<script>(.*)</script>", page, re.DOTALL)[1]
    program = f"""
        const QUESTIONS = {json.dumps(QUESTIONS)}; {BROWSER}
        function openPage() {{ {script} }}
        openPage(); rate(5); elements.save.onclick();
        openPage(); rate(4); elements.restart.onclick();
        openPage(); rate(5); elements.save.onclick();
    """
    saved = subprocess.check_output(["node", "-e", program], text=True).splitlines()
    partial, final, second_person = map(json.loads, saved)
    assert partial["rater"] == final["rater"] != second_person["rater"]
    paths = [key.with_name(f"{number}.json") for number in range(3)]
    for path, text in zip(paths, saved, strict=True):
        path.write_text(text)
    result = command_json(capsys, "ratings", "read", key, *paths, "--unit", "rating")
    assert_counted(result, [{"detail": 5}, {"detail": 4}, {"detail": 5}])
