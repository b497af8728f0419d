# The exported models, the summary and the report.

# As an input, a record stands for its whole folder, here with what was found about the data.
CORPUS_FOLDER = "results/corpus/record.json"
COMPARED = [(run, method) for run in study.runs for method in COMPARISONS.methods_of(run)]
OBJECTIVES = [method for method in PARAMS.comparisons.methods if COMPARISONS.trained_cells(method)]
RETRAINED_RUNS = list(dict.fromkeys(run for run, method in COMPARED if method in OBJECTIVES))
EXPORTS = [*study.runs, *(f"{run}-{method}" for run, method in COMPARED if method in OBJECTIVES)]
SINGLE_JOBS = "|".join(name for name, stage in STAGES.items() if not stage.wildcards)
COUNTS_WORDS = PARAMS.report.sampled_images != 0
# What `snakemake --report` shows. The report's folder has more.
TABLES = ["main", "custom", "paired", "comparisons", "grid", *when(PARAMS.wants_sets, ["sets"])]
FIGURES = [
    "trade_off-{model}",
    *when(COUNTS_WORDS, ["word_frequencies-{model}"]),
    *when(TRAINS, ["training-{model}"]),
    *when(PARAMS.wants_sets, ["diversity-{model}-set_cider-self_cider"]),
]


def is_rl(wildcards):
    """Return whether the export is the RL model's, and not an objective's."""
    return not wildcards.variant


def shown(path, category):
    """Return an output of the report that Snakemake's own report shows too."""
    return report(update(f"results/report/{path}"), category=category)


rule export:
    """Write the folder that `capswitch caption` takes: the RL model's, or an objective's."""
    input:
        corpus=CORPUS,
        findings=CORPUS_FOLDER,
        vocabulary=VOCABULARY,
        features=FEATURES,
        tokens=TOKENS,
        model_features=model_features,
        ce=when(is_rl, when(TRAINS, "results/ce/{run}/weights.safetensors")),
        rl=when(is_rl, "results/rl/{run}/weights.safetensors"),
        classifiers=when(is_rl, "results/finetune/{run}/grid.json"),
        val_captions=when(is_rl, "results/decode_val/{run}/rl.json"),
        selection=when(is_rl, "results/decode_test/{run}/selection.json"),
        listener=when(is_rl, when(PARAMS.rerank.enabled, LISTENER)),
        dial=when(is_rl, when(PARAMS.rerank.enabled, "results/dial/{run}/scores.json")),
        distilled=when(is_rl, when(PARAMS.distil.enabled, DISTILLED)),
        retrained=lambda wildcards: retrained_weights(wildcards.run, wildcards.variant[1:]),
        compared=when(
            lambda wildcards: wildcards.variant, "results/compare/{run}{variant}/scores.json"
        ),
        captions="results/decode_test/{run}/systems.json",
        test_scores="results/score_test/{run}/scores.json",
        stale=if_stale("export"),
    output:
        folder=update(directory("results/export/{run}{variant}")),
        manifest=update("results/export/{run}{variant}/switch.json"),
        card=update("results/export/{run}{variant}/README.md"),
        model=update("results/export/{run}{variant}/model.json"),
        record=update("results/export/{run}{variant}/record.json"),
    log:
        "logs/export/{run}{variant}.log",
    benchmark:
        "logs/export/{run}{variant}.tsv"
    wildcard_constraints:
        variant=one_of(["", *(f"-{method}" for method in OBJECTIVES)]),
    threads: THREADS
    resources:
        **sized(8, hours=1),
    params:
        **params_of("export"),
    shell:
        "{WORKER} export/{wildcards.run}{wildcards.variant} {log:q}"


rule diagnosis:
    """Count the words that each system samples for training images."""
    input:
        corpus=CORPUS,
        vocabulary=VOCABULARY,
        features=FEATURES,
        tokens=TOKENS,
        model_features=model_features,
        ce=when(TRAINS, "results/ce/{run}/weights.safetensors"),
        rl="results/rl/{run}/weights.safetensors",
        classifiers="results/finetune/{run}/grid.json",
        selection="results/decode_test/{run}/selection.json",
        stale=if_stale("diagnosis"),
    output:
        word_counts=update("results/diagnosis/{run}/word_counts.json"),
        record=update("results/diagnosis/{run}/record.json"),
    log:
        "logs/diagnosis/{run}.log",
    benchmark:
        "logs/diagnosis/{run}.tsv"
    threads: THREADS
    resources:
        **sized(8, hours=4),
    params:
        **params_of("diagnosis"),
    shell:
        "{WORKER} diagnosis/{wildcards.run} {log:q}"


rule summary:
    """Write results/summary.csv, and what DVC shows and plots."""
    input:
        corpus=CORPUS_FOLDER,
        val_captions=for_runs("results/decode_val/{run}/rl.json"),
        ce=when(TRAINS, for_runs("results/ce/{run}/weights.safetensors")),
        rl=for_runs("results/rl/{run}/weights.safetensors"),
        retrained=[
            f"results/retrain/{run}-{cell}/weights.safetensors"
            for run in RETRAINED_RUNS
            for cell in cells_of(run)
        ],
        val_scores=for_runs("results/score_val/{run}/scores.json"),
        dial=when(
            PARAMS.rerank.enabled or PARAMS.dial.detail, for_runs("results/dial/{run}/scores.json")
        ),
        distilled=when(PARAMS.distil.enabled, for_runs(DISTILLED)),
        compared=[f"results/compare/{run}-{method}/scores.json" for run, method in COMPARED],
        captions=for_runs("results/decode_test/{run}/systems.json"),
        test_scores=for_runs("results/score_test/{run}/scores.json", "human"),
        stale=if_stale("summary"),
    output:
        table=report(update("results/summary.csv"), category="Tables"),
        estimates=report(update("results/summary/estimates.csv"), category="Tables"),
        record=update("results/summary/record.json"),
    log:
        "logs/summary.log",
    benchmark:
        "logs/summary.tsv"
    localrule: True
    resources:
        **sized(2, hours=1, uses_device=False),
    params:
        **params_of("summary", pinned=launcher.pinned_runs),
    shell:
        "{WORKER} summary {log:q}"


rule report:
    """Write the HTML report, with its tables and figures."""
    input:
        summary="results/summary/estimates.csv",
        corpus=CORPUS,
        images=IMAGES,
        val_scores=for_runs("results/score_val/{run}/scores.json"),
        dial=when(
            PARAMS.rerank.enabled or PARAMS.dial.detail, for_runs("results/dial/{run}/scores.json")
        ),
        distilled=when(PARAMS.distil.enabled, for_runs(DISTILLED)),
        compared=[f"results/compare/{run}-{method}/scores.json" for run, method in COMPARED],
        captions=for_runs("results/decode_test/{run}/systems.json"),
        test_scores=for_runs("results/score_test/{run}/scores.json", "human"),
        exports=expand("results/export/{name}/switch.json", name=EXPORTS),
        word_counts=when(COUNTS_WORDS, for_runs("results/diagnosis/{run}/word_counts.json")),
        stale=if_stale("report"),
    output:
        page=shown("report.html", "Report"),
        tables=[
            shown(f"tables/{name}.{kind}", "Tables") for name in TABLES for kind in ("md", "tex")
        ],
        spreadsheet=shown("tables/custom.csv", "Tables"),
        examples=update("results/report/examples/figure.tex"),
        figures=[
            shown(f"figures/{name}.pdf", "Figures")
            for name in expand(FIGURES, model=study.sources.models)
        ],
        record=update("results/report/record.json"),
    log:
        "logs/report.log",
    benchmark:
        "logs/report.tsv"
    localrule: True
    resources:
        **sized(4, hours=1, uses_device=False),
    params:
        **params_of("report"),
    shell:
        "{WORKER} report {log:q}"


rule result_file:
    """Any other file of a job, such as a system's captions, is as current as that job's record."""
    input:
        record=launcher.record_beside,
    output:
        update("results/{job}/{file}"),
    log:
        "logs/result_file/{job}/{file}.log",
    wildcard_constraints:
        job=rf"{SINGLE_JOBS}|(?!(?:{SINGLE_JOBS})/)\w+/[^/]+",
        file=r"(?!record\.json$).+",
    localrule: True
    shell:
        "test -e {output:q} || {{ echo There is no {output:q}. Its job made: "
        "$(ls results/{wildcards.job:q}) | tee {log:q} >&2; exit 1; }}"
