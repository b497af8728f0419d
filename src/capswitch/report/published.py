"""The papers' own figures: Honda, Watanabe and Matsumoto's, and a few of Shi et al.'s."""

from capswitch.report.formats import Cell, Table
from capswitch.report.names import method_name, model_name

_HEADINGS = (
    *("Unique-1", "Unique-S", "Length", "CIDEr", "SPICE", "BERTS+", "TIGEr"),
    *("CLIPScore", "RefCLIPScore", "R@1", "R@5", "R@10"),
)
_TEST_SPLIT = """
att2in      rl       445 2,524 9.3 117.4 20.5 43.6 73.9 73.0 79.7 16.3 41.9 57.2
att2in      sft      880 3,156 9.0 115.4 20.4 43.9 74.3 73.7 80.3 20.1 48.0 62.8
att2in      wft    1,197 3,732 8.9 104.3 19.5 43.1 74.2 73.9 80.2 20.6 49.7 64.5
att2in      wft_bp 1,102 3,615 9.4 109.3 20.1 43.7 74.4 74.0 80.2 21.1 50.5 64.8
updown      rl       577 3,103 9.5 122.7 21.5 44.2 74.6 74.0 80.5 21.1 49.9 64.6
updown      sft    1,190 3,788 9.2 115.9 21.0 44.2 74.9 74.8 80.9 25.0 56.8 71.2
updown      wft    1,479 4,268 9.1 101.8 19.5 43.1 74.6 74.9 80.7 26.0 57.6 72.2
updown      wft_bp 1,275 4,177 9.6 110.0 20.6 44.1 74.9 75.0 80.8 26.7 58.7 72.4
transformer rl       753 3,433 9.2 127.7 22.5 45.1 75.0 75.0 81.3 26.6 56.2 70.5
transformer sft    1,458 3,959 9.1 118.7 21.7 44.8 75.2 75.6 81.5 30.6 62.3 75.7
transformer wft    1,776 4,274 9.1 103.1 20.0 43.3 74.8 75.8 81.2 32.5 64.5 77.1
transformer wft_bp 1,964 4,373 9.4 107.3 21.1 44.2 75.2 76.1 81.5 33.5 65.9 78.2
vinvl       rl     1,126 4,298 10.0 140.9 25.2 46.1 75.7 77.6 83.3 36.1 68.5 80.2
vinvl       sft    1,834 4,649 10.0 126.0 23.8 45.5 75.6 78.2 83.3 39.2 72.1 83.8
vinvl       wft    1,852 4,652 10.0 124.9 23.7 45.5 75.6 78.2 83.3 39.2 72.0 83.9
vinvl       wft_bp 1,734 4,717  9.8 122.4 23.5 45.2 75.7 78.2 83.3 39.6 72.1 84.6
att2in      visual_paraphrase - 4,576 12.9 86.9 21.1 - - - - 26.3 57.2 70.8
human       human      -     -   -  88.4 21.2 42.9 73.3 77.7 82.0    -    -    -
"""
# From Shi et al., on COCO: rho with people for CIDEr and self-CIDEr, times 100.
PUBLISHED_RHO = {"cvae": 20.0, "gmm_cvae": 28.0, "cap_gan": 19.3, "partial_off_policy": 33.7}


def published_table() -> Table:
    """Return the test scores that Honda et al. publish."""
    rows = []
    for line in _TEST_SPLIT.strip().splitlines():
        model, method, *figures = line.split()
        texts = [model_name(model), method_name(method), *(text.strip("-") for text in figures)]
        rows.append([Cell(text) for text in texts])
    note = (
        "The figures of Honda, Watanabe and Matsumoto (WACV 2023), on COCO's 5,000 Karpathy "
        "test images, detector features, R@K by VSE++, one run each."
    )
    return Table("paper", note, ["Model", "Method", *_HEADINGS], rows, labels=2)
