"""Stage `decode_test`: choose each method's cell on validation, and decode only those."""

from collections import defaultdict

from capswitch.files import read_document, write_document
from capswitch.pipeline.job import Task
from capswitch.pipeline.steps.decode import decode
from capswitch.switch.selection import choose_cell


def decode_chosen(task: Task) -> None:
    scored = read_document(task.input("val") / "scores.json", "scores")["systems"]
    floor = task.params["select"]["min_cider_share"] * scored["rl"]["scores"]["cider"]
    cells: defaultdict[str, dict[str, dict[str, float]]] = defaultdict(dict)
    for name, each in scored.items():
        cells[each["system"]["method"]][name] = each["scores"]
    chosen = {method: choose_cell(cells[method], floor) for method in cells}
    warnings = [
        f"{task.job.name}: no {method} cell keeps a validation CIDEr of {floor:.1f}, so the most "
        "accurate one is shown. Try lower rates."
        for method, name in chosen.items()
        if scored[name]["system"]["settings"] and scored[name]["scores"]["cider"] < floor
    ]
    selection = {"cider_floor": floor, "chosen": chosen, "warnings": warnings}
    write_document(task.out / "selection.json", "selection", selection)
    decode(task, "test", only=set(chosen.values()))
