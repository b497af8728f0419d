# What a study hands to people.

# It stands for the whole folder, and so for what was found about the data.
CORPUS_FOLDER = "results/corpus/record.json"
COMPARED = [(run, method) for run in study.runs for method in study.compared(run)]
EXPORTS = [*study.runs, *(f"{run}-{method}" for run, method in COMPARED if study.retrained(method))]
SINGLE_JOBS = "data|corpus|features|image_tokens|retriever|matcher|listener|summary|report"
# What `snakemake --report` shows. The report's folder has more.
TABLES = ["main", "custom", "paired", "comparisons", "grid", *["sets"] * P.wants_sets]
FIGURES = [
    "trade_off-{model}",
    "word_frequencies-{model}",
    *["training-{model}"] * TRAINS,
    *["diversity-{model}-set_cider-self_cider"] * P.wants_sets,
]


def is_rl(job):
    return not job.variant


def shown(path, category):
    return report(update(f"results/report/{path}"), category=category)


rule export:
    """Write the folder that `capswitch caption` takes: the RL model's, or an objective's."""
    input:
        corpus=CORPUS,
        findings=CORPUS_FOLDER,
        vocabulary=VOCABULARY,
        features=FEATURES,
        tokens=TOKENS,
        ce=when(is_rl, when(TRAINS, "results/ce/{run}/weights.safetensors")),
        rl=when(is_rl, "results/rl/{run}/weights.safetensors"),
        classifiers=when(is_rl, "results/finetune/{run}/grid.json"),
        val_captions=when(is_rl, "results/decode_val/{run}/rl.json"),
        selection=when(is_rl, "results/decode_test/{run}/selection.json"),
        listener=when(is_rl, when(P.rerank.enabled, LISTENER)),
        dial=when(is_rl, when(P.rerank.enabled, "results/dial/{run}/scores.json")),
        distilled=when(is_rl, when(P.distil.enabled, DISTILLED)),
        retrained=lambda job: retrained_weights(job.run, job.variant[1:]),
        compared=when(lambda job: job.variant, "results/compare/{run}{variant}/scores.json"),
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
        variant=one_of(["", *(f"-{n}" for n in P.comparisons.methods if study.retrained(n))]),
    threads: THREADS
    resources:
        **sized(8, hours=1),
    params:
        model=study.model,
        seed=study.seed,
        method=lambda job: job.variant[1:] or None,
        decode=study.decode,
        rerank=when(is_rl, study.rerank),
    shell:
        "{WORKER} export/{wildcards.run}{wildcards.variant} {log:q}"


rule diagnosis:
    """Count the words that each system samples for training images."""
    input:
        corpus=CORPUS,
        vocabulary=VOCABULARY,
        features=FEATURES,
        tokens=TOKENS,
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
        model=study.model,
        seed=study.seed,
        report=study.only("report", "sampled_images"),
        decode=study.only("decode", "max_steps", "batch_size"),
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
            for run in dict(COMPARED)
            for cell in study.retrainings
            if FROM_SCRATCH
        ],
        val_scores=for_runs("results/score_val/{run}/scores.json"),
        dial=when(P.rerank.enabled or P.dial.detail, for_runs("results/dial/{run}/scores.json")),
        distilled=when(P.distil.enabled, for_runs(DISTILLED)),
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
        **sized(2, hours=1, computes=False),
    params:
        runs=study.runs,
        pinned=launcher.pinned_runs,
        remarks=lambda _: study.remarks,
    shell:
        "{WORKER} summary {log:q}"


rule report:
    """Write the HTML report, with its tables and figures."""
    input:
        summary="results/summary/estimates.csv",
        corpus=CORPUS,
        images=IMAGES,
        val_scores=for_runs("results/score_val/{run}/scores.json"),
        dial=when(P.rerank.enabled or P.dial.detail, for_runs("results/dial/{run}/scores.json")),
        distilled=when(P.distil.enabled, for_runs(DISTILLED)),
        compared=[f"results/compare/{run}-{method}/scores.json" for run, method in COMPARED],
        captions=for_runs("results/decode_test/{run}/systems.json"),
        test_scores=for_runs("results/score_test/{run}/scores.json", "human"),
        exports=expand("results/export/{name}/switch.json", name=EXPORTS),
        word_counts=for_runs("results/diagnosis/{run}/word_counts.json"),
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
        **sized(4, hours=1, computes=False),
    params:
        runs=study.runs,
        data_name=lambda _: study.data_name,
        report=lambda _: study.only("report", "table", "examples"),
        comparisons=P.comparisons.model_dump(
            include={"methods", "switch_on", *P.comparisons.methods}, exclude_none=True
        ),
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
