"""The papers' own figures: Honda, Watanabe and Matsumoto's, and a few of Shi et al.'s."""

import math

from capswitch.report.formats import Cell, Table
from capswitch.report.names import method_name, model_name, number, score_labels

# The scores of Honda et al.'s two tables, in their order.
MAIN_SCORES = (
    *("unique_1", "unique_s", "length", "cider", "spice", "berts_plus", "tiger"),
    *("clip_score", "ref_clip_score", "r_at_1", "r_at_5", "r_at_10"),
)
WORD_SCORES = ("rep", "oor_number", "oor_rank")
_MAIN_FIGURES = """
att2in      rl                 445 2524  9.3 117.4 20.5 43.6 73.9 73.0 79.7 16.3 41.9 57.2
att2in      sft                880 3156  9.0 115.4 20.4 43.9 74.3 73.7 80.3 20.1 48.0 62.8
att2in      wft               1197 3732  8.9 104.3 19.5 43.1 74.2 73.9 80.2 20.6 49.7 64.5
att2in      wft_bp            1102 3615  9.4 109.3 20.1 43.7 74.4 74.0 80.2 21.1 50.5 64.8
att2in      tau_norm           437 2414  9.1 117.3 20.4 43.5 73.8 72.9 79.7 15.4 40.7 55.8
att2in      focal              903 3217  9.0 114.8 20.4 43.8 74.3 73.7 80.3 20.1 48.1 63.2
att2in      anti_focal         886 3116  9.0 115.3 20.4 43.8 74.3 73.7 80.3 19.7 47.6 62.7
att2in      nucleus            475 2726  9.3 116.5 20.3 43.5 73.9 72.9 79.7 16.5 41.9 57.1
att2in      cider_btw          470 2630  9.3 119.0 20.7 43.8 74.1 73.1 79.8 17.2 44.1 58.7
att2in      nli                465 2626  9.2 118.9 20.6 43.8 74.1 73.2 79.9 17.6 44.4 59.8
att2in      disc_cap             - 3093  9.3 114.2 21.0    -    -    -    - 21.6 50.3 65.4
att2in      joint_ce           700 2907  9.1 111.7 19.9 43.5 74.0 73.3 80.0 19.1 46.7 61.5
att2in      only_ce            689 2845  9.2 110.7 20.1 43.5 74.0 73.3 79.9 19.0 46.6 61.1
att2in      visual_paraphrase    - 4576 12.9  86.9 21.1    -    -    -    - 26.3 57.2 70.8
updown      rl                 577 3103  9.5 122.7 21.5 44.2 74.6 74.0 80.5 21.1 49.9 64.6
updown      sft               1190 3788  9.2 115.9 21.0 44.2 74.9 74.8 80.9 25.0 56.8 71.2
updown      wft               1479 4268  9.1 101.8 19.5 43.1 74.6 74.9 80.7 26.0 57.6 72.2
updown      wft_bp            1275 4177  9.6 110.0 20.6 44.1 74.9 75.0 80.8 26.7 58.7 72.4
updown      tau_norm           576 2967  9.3 122.6 21.3 44.2 74.4 73.8 80.5 19.6 48.1 63.4
updown      focal             1201 3830  9.2 114.9 20.9 44.1 74.9 74.7 80.9 25.2 57.0 70.9
updown      anti_focal        1171 3760  9.2 116.4 20.9 44.2 74.9 74.7 80.9 24.9 56.6 70.7
updown      nucleus            592 3339  9.5 120.7 21.3 44.2 74.6 73.9 80.4 20.9 49.7 64.4
updown      cider_btw          582 3108  9.4 123.0 21.5 44.4 74.6 74.2 80.7 21.9 50.9 65.9
updown      nli                575 3144  9.4 122.4 21.4 44.4 74.6 74.1 80.6 21.5 50.7 65.6
updown      joint_ce           857 3120  9.4 111.8 20.5 43.7 74.3 73.8 80.2 21.8 51.2 65.2
updown      only_ce            878 3126  9.4 109.2 20.1 43.4 74.2 73.6 80.0 21.8 49.9 64.5
transformer rl                 753 3433  9.2 127.7 22.5 45.1 75.0 75.0 81.3 26.6 56.2 70.5
transformer sft               1458 3959  9.1 118.7 21.7 44.8 75.2 75.6 81.5 30.6 62.3 75.7
transformer wft               1776 4274  9.1 103.1 20.0 43.3 74.8 75.8 81.2 32.5 64.5 77.1
transformer wft_bp            1964 4373  9.4 107.3 21.1 44.2 75.2 76.1 81.5 33.5 65.9 78.2
transformer tau_norm          1027 3483  9.2 124.4 22.1 44.9 74.8 74.9 81.2 26.1 55.8 69.7
transformer focal             1523 4018  9.1 116.5 21.4 44.6 75.2 75.7 81.5 31.2 63.1 76.3
transformer anti_focal        1402 3908  9.1 120.5 21.9 44.8 75.2 75.6 81.6 30.0 62.1 75.9
transformer nucleus           1053 3751  9.3 123.7 22.0 44.8 74.9 75.0 81.2 26.9 55.8 70.4
transformer cider_btw          837 3609  9.5 128.2 22.6 45.1 75.2 75.0 81.2 27.7 57.6 71.6
transformer nli                876 3744  9.5 129.1 23.0 45.4 75.3 75.5 81.5 29.8 59.9 73.4
transformer joint_ce          1083 3491  9.3 123.8 21.9 45.0 74.8 75.0 81.2 27.3 57.2 70.8
transformer only_ce            935 3599  9.4 112.2 20.8 44.0 74.5 74.8 80.9 26.5 55.8 69.7
vinvl       rl                1126 4298 10.0 140.9 25.2 46.1 75.7 77.6 83.3 36.1 68.5 80.2
vinvl       sft               1834 4649 10.0 126.0 23.8 45.5 75.6 78.2 83.3 39.2 72.1 83.8
vinvl       wft               1852 4652 10.0 124.9 23.7 45.5 75.6 78.2 83.3 39.2 72.0 83.9
vinvl       wft_bp            1734 4717  9.8 122.4 23.5 45.2 75.7 78.2 83.3 39.6 72.1 84.6
human       human                -    -    -  88.4 21.2 42.9 73.3 77.7 82.0    -    -    -
"""
_WORD_FIGURES = """
att2in      rl      4.1  8665  79.4
att2in      sft     3.8  8813 164.0
att2in      wft     3.2 10454 237.9
att2in      wft_bp  3.6 10386 204.7
att2in      only_ce 3.9  9913 133.1
updown      rl      3.9  8463 100.1
updown      sft     3.6  9252 225.8
updown      wft     3.0 11478 301.0
updown      wft_bp  3.4 11065 236.9
updown      only_ce 3.7 10874 152.9
transformer rl      3.6  7824 129.8
transformer sft     3.2  9397 296.0
transformer wft     2.6 11930 379.7
transformer wft_bp  2.9 11673 461.0
transformer only_ce 3.3 10661 165.6
human       human   2.4 17963 815.6
"""
# From Shi et al., on COCO: rho with people for CIDEr and self-CIDEr, times 100.
PUBLISHED_RHO = {"cvae": 20.0, "gmm_cvae": 28.0, "cap_gan": 19.3, "partial_off_policy": 33.7}


def published_scores() -> dict[tuple[str, str], dict[str, float]]:
    """Return Honda et al.'s test scores, by model and method."""
    rows: dict[tuple[str, str], dict[str, float]] = {}
    for scores, text in ((MAIN_SCORES, _MAIN_FIGURES), (WORD_SCORES, _WORD_FIGURES)):
        for line in text.strip().splitlines():
            model, method, *figures = line.split()
            row = rows.setdefault((model, method), {})
            for score, figure in zip(scores, figures, strict=True):
                if figure != "-":
                    row[score] = float(figure)
    return rows


def published_label(score: str) -> str:
    """Return a published score's heading. Of TIGEr, we have only a stand-in with another name."""
    return "TIGEr" if score == "tiger" else score_labels()[score]


def published_table() -> Table:
    """Return the test scores that Honda et al. publish."""
    scores = (*MAIN_SCORES, *WORD_SCORES)
    rows = []
    for (model, method), figures in published_scores().items():
        texts = [model_name(model), method_name(method)]
        texts += [number(score, figures.get(score, math.nan)) for score in scores]
        rows.append([Cell(text) for text in texts])
    note = (
        "The figures of Honda, Watanabe and Matsumoto (WACV 2023), on COCO's 5,000 Karpathy "
        "test images, detector features, R@K by VSE++, one run each."
    )
    return Table("paper", note, ["Model", "Method", *map(published_label, scores)], rows, labels=2)
