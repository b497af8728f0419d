"""Write the report: one HTML file, with its tables and figures beside it for papers."""

import io
from collections.abc import Iterator, Sequence
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from capswitch.core.files import write_bytes, write_text
from capswitch.report import figures
from capswitch.report.beside import beside_tables
from capswitch.report.comparison_table import comparison_table
from capswitch.report.diversity_figures import diversity_diagrams, image_scatter
from capswitch.report.diversity_tables import claims_table, example_sets, rho_table
from capswitch.report.formats import Table, latex, markdown, spreadsheet
from capswitch.report.gallery import Gallery, examples_table
from capswitch.report.headline import finding, headline, reranking_headlines, small_data_warning
from capswitch.report.markup import data_url, render, thumbnail
from capswitch.report.names import model_name, plain_method_name
from capswitch.report.paper import custom_table, table_as_csv, write_examples
from capswitch.report.published import published_table
from capswitch.report.report_data import ReportData
from capswitch.report.score_tables import cost_table, grid_table, provenance_tables, score_tables

_THUMBNAIL_PIXELS = 320
_DROPPED_IF_EMPTY = ("objects", "sets", "claims", "rho", "beside", "beside_words")  # tables
# Publishers refuse Type 3 fonts, and a fixed salt makes the same figure the same bytes.
_SAVEFIG_RC = {"pdf.fonttype": 42, "svg.hashsalt": "capswitch"}


def write_report(data: ReportData, folder: Path) -> None:
    """Write report.html, and beside it the tables, figures, examples and all test captions."""
    gallery = Gallery(data)
    sections = list(gallery.sections())
    tables = _write_tables(data, examples_table(sections), folder)
    write_examples(data, folder)
    write_text(folder / "captions.csv", spreadsheet(_caption_rows(data)))
    figure_urls = _write_figures(data, folder) | _write_diversity_figures(data, folder)

    sets = dict(example_sets(data))
    shown_ids = {image.id for section in sections for image in section.images} | sets.keys()
    opening_rule, opening_examples = gallery.opening()
    shown_ids |= {example.id for example in opening_examples}
    thumbnails = {
        image: thumbnail(data.pictures[image], _THUMBNAIL_PIXELS)
        for image in shown_ids & data.pictures.keys()
    }
    page = render(
        "report.html",
        headline=headline(data),
        small_data_warning=small_data_warning(data),
        featured=plain_method_name(data.featured),
        starts_untouched=data.untouched_method == "rl",
        opening_figure=_svg_url(figures.trade_off(data, data.models[0], compact=True)),
        opening_rule=opening_rule,
        opening_examples=opening_examples,
        findings=[finding(data), *reranking_headlines(data)],
        cautions=data.cautions,
        has_dial=bool(len(data.dial)),
        data_name=data.data_name,
        methods=data.methods,
        has_judge=data.has("judge_r_at_1"),
        files={example.id: example.file for example in data.test},
        sizes=data.sizes,
        num_sampled_images=max((run["images"] for run in data.word_counts.values()), default=0),
        tables=tables,
        figures=figure_urls,
        gallery_sections=sections,
        sets=sets,
        gallery_run=gallery.run_label,
        pictures=thumbnails,
    )
    write_text(folder / "report.html", page)


def _write_tables(data: ReportData, examples: Table, folder: Path) -> dict[str, Table]:
    """Write each table as Markdown and LaTeX, and return them by name."""
    all_tables = [
        *score_tables(data),
        grid_table(data),
        cost_table(data.jobs),
        published_table(),
        *beside_tables(data.beside),
        examples,
        *provenance_tables(data),
        comparison_table(data),
        claims_table(data),
        rho_table(data),
        custom_table(data),
    ]
    tables = {
        table.name: table
        for table in all_tables
        if table.rows or table.name not in _DROPPED_IF_EMPTY
    }
    for name, table in tables.items():
        write_text(folder / "tables" / f"{name}.md", markdown(table))
        write_text(folder / "tables" / f"{name}.tex", latex(table))
    write_text(folder / "tables" / "custom.csv", table_as_csv(tables["custom"]))
    return tables


def _write_figures(data: ReportData, folder: Path) -> dict[str, dict[str, str]]:
    """Write the figures of the switch, and return their data URLs by kind and then by model."""
    urls = {"losses": {"any model": _save(figures.losses(data.methods), folder, "losses")}}
    drawers = {
        "word_frequencies": figures.word_frequencies,
        "trade_off": figures.trade_off,
        "training": figures.training,
    }
    for kind, draw in drawers.items():
        urls[kind] = {}
        if kind == "training" and len(data.curves["rl"]) == 0:
            continue
        if kind == "word_frequencies" and not data.word_counts:
            continue
        for model in data.models:
            urls[kind][model_name(model)] = _save(draw(data, model), folder, f"{kind}-{model}")
    return urls


def _write_diversity_figures(data: ReportData, folder: Path) -> dict[str, dict[str, str]]:
    """Write the figures of sets, and return their data URLs by kind and then by description."""
    urls: dict[str, dict[str, str]] = {"scatter": {}, "diagram": {}, "other_diagrams": {}}
    if not data.has("set_cider"):
        return urls
    for model in data.models:
        urls["scatter"][model] = _save(image_scatter(data, model), folder, f"scatter-{model}")
        for pair, figure in diversity_diagrams(data, model):
            kind = "diagram" if pair == "set_cider-self_cider" else "other_diagrams"
            urls[kind][f"{model}, {pair}"] = _save(figure, folder, f"diversity-{model}-{pair}")
    return urls


def _save(figure: Figure, folder: Path, name: str) -> str:
    """Write the figure as a PDF, and return it as a data URL for the page."""
    pdf = io.BytesIO()
    with rc_context(_SAVEFIG_RC):  # type: ignore[arg-type]
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    write_bytes(folder / "figures" / f"{name}.pdf", pdf.getvalue())
    return _svg_url(figure)


def _svg_url(figure: Figure) -> str:
    svg = io.BytesIO()
    with rc_context(_SAVEFIG_RC):  # type: ignore[arg-type]
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return data_url("image/svg+xml", svg.getvalue())


def _caption_rows(data: ReportData) -> Iterator[list[str]]:
    """Yield the headings of captions.csv, and then each test image with every system's caption."""
    systems: dict[str, Sequence[str]] = {}
    for run, by_method in data.captions.items():
        systems |= {f"{run} {method}": captions for method, captions in by_method.items()}
    yield ["image", "reference", *systems, "file"]
    for image, example in enumerate(data.test):
        image_captions = [captions[image] for captions in systems.values()]
        yield [example.id, example.captions[0], *image_captions, example.file]
