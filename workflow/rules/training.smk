# Everything that learns.
#
# A study may need no retriever, matcher or listener. Snakemake takes a rule without wildcards as a
# target, so `--until listener` would train one that nothing reads. To prevent that, their paths
# have a wildcard with a single value, as in {stage,listener}.


def relative_ce_epochs(wildcards):
    """Return the run's CE epochs, as a multiple of those that the estimate is for."""
    return study.ce(model_of(wildcards)).epochs / 30


def relative_rl_epochs(wildcards):
    """Return the same for RL, or 0 if the job only copies `base`."""
    return study.rl(model_of(wildcards)).epochs / 20 if TRAINS else 0


rule retriever:
    """Train the model that measures R@K."""
    input:
        corpus=CORPUS,
        vocabulary=VOCABULARY,
        features=FEATURES,
        stale=if_stale("retriever"),
    output:
        weights=update("results/{stage,retriever}/weights.safetensors"),
        record=update("results/{stage,retriever}/record.json"),
    log:
        "logs/{stage}.log",
    benchmark:
        "logs/{stage}.tsv"
    threads: threads_of("retriever")
    resources:
        **sized(16, hours=6, time_factor=PARAMS.retriever.epochs / 30),
    params:
        **params_of("retriever"),
    shell:
        "{WORKER} retriever {log:q}"


rule matcher:
    """Train the model behind our stand-in for TIGEr."""
    input:
        corpus=CORPUS,
        vocabulary=VOCABULARY,
        features=FEATURES,
        stale=if_stale("matcher"),
    output:
        weights=update("results/{stage,matcher}/weights.safetensors"),
        record=update("results/{stage,matcher}/record.json"),
    log:
        "logs/{stage}.log",
    benchmark:
        "logs/{stage}.tsv"
    threads: threads_of("matcher")
    resources:
        **sized(16, hours=12, time_factor=PARAMS.retriever.epochs / 30),
    params:
        **params_of("matcher"),
    shell:
        "{WORKER} matcher {log:q}"


rule listener:
    """Train the model that helps reranked to choose."""
    input:
        corpus=CORPUS,
        vocabulary=VOCABULARY,
        features=FEATURES,
        stale=if_stale("listener"),
    output:
        weights=update("results/{stage,listener}/weights.safetensors"),
        record=update("results/{stage,listener}/record.json"),
    log:
        "logs/{stage}.log",
    benchmark:
        "logs/{stage}.tsv"
    threads: threads_of("listener")
    resources:
        **sized(16, hours=12, time_factor=PARAMS.listener.epochs / 30),
    params:
        **params_of("listener"),
    shell:
        "{WORKER} listener {log:q}"


rule ce:
    """Train a captioner with cross-entropy. For RL on a chat model, copy that instead."""
    input:
        corpus=CORPUS,
        vocabulary=VOCABULARY,
        features=FEATURES,
        tokens=TOKENS,
        stale=if_stale("ce"),
    output:
        weights=update("results/ce/{run}/weights.safetensors"),
        record=update("results/ce/{run}/record.json"),
    log:
        "logs/ce/{run}.log",
    benchmark:
        "logs/ce/{run}.tsv"
    priority: 1  # the longest chain of jobs starts here
    threads: threads_of("ce") * TRAINERS
    resources:
        **sized(16, hours=48, time_factor=relative_ce_epochs, processes=TRAINERS),
    params:
        **params_of("ce"),
    shell:
        "{WORKER} ce/{wildcards.run} {log:q}"


rule rl:
    """Self-critical training from the best CE weights, or else a copy of `base`."""
    input:
        corpus=CORPUS,
        vocabulary=VOCABULARY,
        features=FEATURES,
        tokens=TOKENS,
        model_features=model_features,
        start=when(TRAINS, "results/ce/{run}/weights.safetensors"),
        stale=if_stale("rl"),
    output:
        weights=update("results/rl/{run}/weights.safetensors"),
        record=update("results/rl/{run}/record.json"),
    log:
        "logs/rl/{run}.log",
    benchmark:
        "logs/rl/{run}.tsv"
    priority: 1
    threads: threads_of("rl") * TRAINERS
    resources:
        **sized(16, hours=96, time_factor=relative_rl_epochs, processes=TRAINERS),
    params:
        **params_of("rl"),
    shell:
        "{WORKER} rl/{wildcards.run} {log:q}"


rule states:
    """Store a chat model's hidden states, so that a grid costs only its classifiers."""
    input:
        corpus=CORPUS,
        features=FEATURES,
        tokens=TOKENS,
        rl="results/rl/{run}/weights.safetensors",
        stale=if_stale("states"),
    output:
        states=update("results/states/{run}/features.h5"),
        record=update("results/states/{run}/record.json"),
    log:
        "logs/states/{run}.log",
    benchmark:
        "logs/states/{run}.tsv"
    threads: THREADS
    resources:
        **sized(32, hours=24),
    params:
        **params_of("states"),
    shell:
        "{WORKER} states/{wildcards.run} {log:q}"


rule finetune:
    """The switch: fine-tune the classifier alone, once for each cell of the grid."""
    input:
        corpus=CORPUS,
        vocabulary=VOCABULARY,
        features=FEATURES,
        tokens=TOKENS,
        model_features=model_features,
        rl="results/rl/{run}/weights.safetensors",
        states=when(IS_CHAT, "results/states/{run}/features.h5"),
        stale=if_stale("finetune"),
    output:
        classifiers=update("results/finetune/{run}/grid.json"),
        record=update("results/finetune/{run}/record.json"),
    log:
        "logs/finetune/{run}.log",
    benchmark:
        "logs/finetune/{run}.tsv"
    threads: threads_of("finetune")
    resources:
        **sized(16, hours=6, time_factor=PARAMS.finetune.epochs),
    params:
        **params_of("finetune"),
    shell:
        "{WORKER} finetune/{wildcards.run} {log:q}"
