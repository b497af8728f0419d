# The objectives and samplers that the papers compare themselves with, and a plug-in's own.

COMPARISONS = study.comparisons
LISTENER_REWARDS = PARAMS.comparisons.reward_model == "listener"
# The file for each aid that an objective can declare under `needs`.
AID_FILES = {
    "listener": LISTENER,
    "similar_images": "results/aids/similar_images/record.json",
    "entailment": "results/aids/entailment/record.json",
    "reward_model": "results/aids/reward_model/record.json",
}


def cells_of(run):
    """Return what the run's `retrain` jobs train. Their settings can differ by model."""
    return study_of(run).comparisons.retrainings


def aid_needs_listener(wildcards):
    if wildcards.aid == "reward_model":
        return LISTENER_REWARDS
    return wildcards.aid == "similar_images"


def aid_needs_images(wildcards):
    return wildcards.aid == "reward_model" and not LISTENER_REWARDS


def starting_weights(wildcards):
    """Return the CE weights that a cell goes on from: its method's, the study's, or none."""
    comparisons = study_of(wildcards.run).comparisons
    if comparisons.starts_anew(wildcards.cell):
        return []
    if ce_stage := comparisons.ce_stage_of(comparisons.retrainings[wildcards.cell]):
        return f"results/retrain/{wildcards.run}-{ce_stage}/weights.safetensors"
    return f"results/ce/{wildcards.run}/weights.safetensors"


def aid_files(wildcards):
    return [AID_FILES[aid] for aid in study_of(wildcards.run).comparisons.aids(wildcards.cell)]


def retraining_epochs(wildcards):
    return study_of(wildcards.run).comparisons.epochs(RunId.parse(wildcards.run), wildcards.cell)


def is_contrastive(wildcards):
    return wildcards.method == "contrastive"


def decodes_with_ce(wildcards):
    return TRAINS and "ce" in COMPARISONS.bases(wildcards.method)


def decodes_with_rl(wildcards):
    return "rl" in COMPARISONS.bases(wildcards.method)


rule aids:
    """Prepare what an objective needs: similar images, entailments, or a reward model."""
    input:
        corpus=CORPUS,
        vocabulary=VOCABULARY,
        features=FEATURES,
        listener=when(aid_needs_listener, LISTENER),
        images=when(aid_needs_images, IMAGES),
        stale=if_stale("aids"),
    output:
        record=update("results/aids/{aid}/record.json"),
    log:
        "logs/aids/{aid}.log",
    benchmark:
        "logs/aids/{aid}.tsv"
    wildcard_constraints:
        aid="similar_images|entailment|reward_model",
    threads: THREADS
    resources:
        **sized(16, hours=24),
    params:
        **params_of("aids"),
    shell:
        "{WORKER} aids/{wildcards.aid} {log:q}"


rule retrain:
    """Train one setting of an objective in place of RL, or first its own CE stage."""
    input:
        corpus=CORPUS,
        vocabulary=VOCABULARY,
        features=FEATURES,
        aids=aid_files,
        start=starting_weights,
        stale=if_stale("retrain"),
    output:
        weights=update("results/retrain/{run}-{cell}/weights.safetensors"),
        record=update("results/retrain/{run}-{cell}/record.json"),
    log:
        "logs/retrain/{run}-{cell}.log",
    benchmark:
        "logs/retrain/{run}-{cell}.tsv"
    wildcard_constraints:
        cell=one_of(sorted({cell for run in study.runs for cell in cells_of(run)})),
    threads: THREADS
    resources:
        **sized(16, hours=96, time_factor=lambda wildcards: retraining_epochs(wildcards) / 20),
    params:
        **params_of("retrain"),
    shell:
        "{WORKER} retrain/{wildcards.run}-{wildcards.cell} {log:q}"


rule compare:
    """Try a method's settings on validation, and caption the test images with the best."""
    input:
        corpus=CORPUS,
        vocabulary=VOCABULARY,
        features=FEATURES,
        tokens=TOKENS,
        model_features=model_features,
        retriever=RETRIEVER,
        images=when(study.looks_at_images("val"), IMAGES),
        ce=when(decodes_with_ce, "results/ce/{run}/weights.safetensors"),
        rl=when(decodes_with_rl, "results/rl/{run}/weights.safetensors"),
        retrained=lambda wildcards: retrained_weights(wildcards.run, wildcards.method),
        captions="results/decode_val/{run}/rl.json",
        classifiers=when(is_contrastive, "results/finetune/{run}/grid.json"),
        scores=when(is_contrastive, "results/score_val/{run}/scores.json"),
        stale=if_stale("compare"),
    output:
        scores=update("results/compare/{run}-{method}/scores.json"),
        record=update("results/compare/{run}-{method}/record.json"),
    log:
        "logs/compare/{run}-{method}.log",
    benchmark:
        "logs/compare/{run}-{method}.tsv"
    wildcard_constraints:
        method=one_of([*PARAMS.comparisons.methods, "ce+switch", "contrastive"]),
    threads: THREADS
    resources:
        **sized(16, hours=12),
    params:
        **params_of("compare"),
    shell:
        "{WORKER} compare/{wildcards.run}-{wildcards.method} {log:q}"


# DVC asks for this rule. `--until listener retrain` would not do: Snakemake starts no job that
# waits for one which is listed there.
rule trained_models:
    """Make every model that the study trains whole."""
    input:
        launcher.records_of("retriever", "matcher", "listener", "rl", "retrain"),
    localrule: True
