"""Write the report: one HTML file, with its tables and figures beside it for papers."""

import io
from collections.abc import Iterator
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from capswitch.core.files import write_bytes, write_text
from capswitch.report import figures
from capswitch.report.comparison_table import comparison_table
from capswitch.report.diversity_figures import diagrams, scatter
from capswitch.report.diversity_tables import claims_table, example_sets, rho_table
from capswitch.report.formats import latex, markdown, spreadsheet
from capswitch.report.gallery import Gallery, examples_table
from capswitch.report.headline import headline, own_headlines, too_little_data
from capswitch.report.markup import data_address, render, thumbnail
from capswitch.report.names import model_name
from capswitch.report.paper import custom_table, table_as_csv, write_examples
from capswitch.report.published import published_table
from capswitch.report.report_data import ReportData
from capswitch.report.score_tables import cost_table, grid_table, provenance_tables, score_tables

_THUMBNAIL_PIXELS = 320
_OPTIONAL = ("objects", "sets", "claims", "rho")
# Publishers refuse Type 3 fonts, and a fixed salt makes the same figure the same bytes.
_SAVING = {"pdf.fonttype": 42, "svg.hashsalt": "capswitch"}


def write_report(data: ReportData, folder: Path) -> None:
    gallery = Gallery(data)
    rooms = list(gallery.rooms())
    tables = [*score_tables(data), grid_table(data), cost_table(data.work)]
    tables += [published_table(), examples_table(rooms), *provenance_tables(data)]
    tables += [comparison_table(data), claims_table(data), rho_table(data)]
    tables += [custom := custom_table(data)]
    tables = [table for table in tables if table.rows or table.name not in _OPTIONAL]
    for table in tables:
        write_text(folder / "tables" / f"{table.name}.md", markdown(table))
        write_text(folder / "tables" / f"{table.name}.tex", latex(table))
    write_text(folder / "tables" / "custom.csv", table_as_csv(custom))
    write_examples(data, folder)
    write_text(folder / "captions.csv", spreadsheet(_all_captions(data)))

    drawn = {"losses": {"any model": _save(figures.losses(data.methods), folder, "losses")}}
    for draw in (figures.word_frequencies, figures.trade_off, figures.training):
        trained = draw is not figures.training or len(data.curves["rl"])
        drawn[draw.__name__] = {
            model_name(model): _save(draw(data, model), folder, f"{draw.__name__}-{model}")
            for model in (data.models if trained else ())
        }
    with_sets = data.models if data.has("set_cider") else []
    drawn |= {"scatter": {}, "diagram": {}, "other_diagrams": {}}
    for model in with_sets:
        drawn["scatter"][model] = _save(scatter(data, model), folder, f"scatter-{model}")
        for pair, figure in diagrams(data, model):
            kind = "diagram" if pair == "set_cider-self_cider" else "other_diagrams"
            drawn[kind][f"{model}, {pair}"] = _save(figure, folder, f"diversity-{model}-{pair}")
    sets = dict(example_sets(data))
    shown = {exhibit.id for room in rooms for exhibit in room.exhibits} | sets.keys()
    shown &= data.pictures.keys()
    page = render(
        "report.html",
        findings=[too_little_data(data), headline(data), *own_headlines(data)],
        cautions=data.cautions,
        has_dial=bool(len(data.dial)),
        data_name=data.data_name,
        methods=data.methods,
        has_judge=data.has("judge_r_at_1"),
        files={example.id: example.file for example in data.test},
        sizes=data.sizes,
        sampled=next(iter(data.word_counts.values()))["images"],
        tables={table.name: table for table in tables},
        figures=drawn,
        rooms=rooms,
        sets=sets,
        gallery_source=gallery.source,
        pictures={image: thumbnail(data.pictures[image], _THUMBNAIL_PIXELS) for image in shown},
    )
    write_text(folder / "report.html", page)


def _save(figure: Figure, folder: Path, name: str) -> str:
    """Write the PDF, and return the picture for the page."""
    pdf, svg = io.BytesIO(), io.BytesIO()
    with rc_context(_SAVING):  # type: ignore[arg-type]
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
        figure.savefig(svg, format="svg", metadata={"Date": None})
    write_bytes(folder / "figures" / f"{name}.pdf", pdf.getvalue())
    return data_address("image/svg+xml", svg.getvalue())


def _all_captions(data: ReportData) -> Iterator[list[str]]:
    runs = data.captions
    systems = {f"{run} {method}": runs[run][method] for run in runs for method in runs[run]}
    yield ["image", "reference", *systems, "file"]
    for image, example in enumerate(data.test):
        captions = (each[image] for each in systems.values())
        yield [example.id, example.captions[0], *captions, example.file]
