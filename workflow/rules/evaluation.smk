# Every cell is scored on validation, and only the chosen ones on test.


rule decode_val:
    """Caption the validation images with every system."""
    input:
        corpus=CORPUS,
        vocabulary=VOCABULARY,
        features=FEATURES,
        tokens=TOKENS,
        model_features=model_features,
        ce=when(TRAINS, "results/ce/{run}/weights.safetensors"),
        rl="results/rl/{run}/weights.safetensors",
        classifiers="results/finetune/{run}/grid.json",
        stale=if_stale("decode_val"),
    output:
        systems=update("results/decode_val/{run}/systems.json"),
        rl=update("results/decode_val/{run}/rl.json"),
        record=update("results/decode_val/{run}/record.json"),
    log:
        "logs/decode_val/{run}.log",
    benchmark:
        "logs/decode_val/{run}.tsv"
    threads: threads_of("decode_val")
    resources:
        **sized(8, hours=4),
    params:
        **params_of("decode_val"),
    shell:
        "{WORKER} decode_val/{wildcards.run} {log:q}"


rule score_val:
    """Score those captions."""
    input:
        corpus=CORPUS,
        vocabulary=VOCABULARY,
        features=FEATURES,
        retriever=RETRIEVER,
        images=when(study.looks_at_images("val"), IMAGES),
        captions="results/decode_val/{run}/systems.json",
        stale=if_stale("score_val"),
    output:
        scores=update("results/score_val/{run}/scores.json"),
        record=update("results/score_val/{run}/record.json"),
    log:
        "logs/score_val/{run}.log",
    benchmark:
        "logs/score_val/{run}.tsv"
    threads: threads_of("score_val")
    resources:
        **sized(8, hours=2),
    params:
        **params_of("score_val"),
    shell:
        "{WORKER} score_val/{wildcards.run} {log:q}"


rule dial:
    """Sweep the dial, and the settings of reranked."""
    input:
        corpus=CORPUS,
        vocabulary=VOCABULARY,
        features=FEATURES,
        tokens=TOKENS,
        model_features=model_features,
        retriever=RETRIEVER,
        images=when(study.looks_at_images("val"), IMAGES),
        ce=when(TRAINS, "results/ce/{run}/weights.safetensors"),
        rl="results/rl/{run}/weights.safetensors",
        classifiers="results/finetune/{run}/grid.json",
        listener=when(PARAMS.rerank.enabled, LISTENER),
        captions="results/decode_val/{run}/systems.json",
        scores="results/score_val/{run}/scores.json",
        stale=if_stale("dial"),
    output:
        scores=update("results/dial/{run}/scores.json"),
        record=update("results/dial/{run}/record.json"),
    log:
        "logs/dial/{run}.log",
    benchmark:
        "logs/dial/{run}.tsv"
    threads: THREADS
    resources:
        **sized(16, hours=8),
    params:
        **params_of("dial"),
    shell:
        "{WORKER} dial/{wildcards.run} {log:q}"


rule distil:
    """Teach the captioner the choices of reranked, and caption with it."""
    input:
        corpus=CORPUS,
        vocabulary=VOCABULARY,
        features=FEATURES,
        tokens=TOKENS,
        model_features=model_features,
        retriever=RETRIEVER,
        images=when(study.looks_at_images("val"), IMAGES),
        rl="results/rl/{run}/weights.safetensors",
        classifiers="results/finetune/{run}/grid.json",
        listener=LISTENER,
        captions="results/decode_val/{run}/systems.json",
        scores="results/score_val/{run}/scores.json",
        dial="results/dial/{run}/scores.json",
        stale=if_stale("distil"),
    output:
        weights=update("results/distil/{run}/weights.safetensors"),
        scores=update("results/distil/{run}/scores.json"),
        record=update("results/distil/{run}/record.json"),
    log:
        "logs/distil/{run}.log",
    benchmark:
        "logs/distil/{run}.tsv"
    threads: THREADS
    resources:
        **sized(16, hours=24),
    params:
        **params_of("distil"),
    shell:
        "{WORKER} distil/{wildcards.run} {log:q}"


rule decode_test:
    """Choose each method's cell on validation, and caption the test images with it."""
    input:
        corpus=CORPUS,
        vocabulary=VOCABULARY,
        features=FEATURES,
        tokens=TOKENS,
        model_features=model_features,
        ce=when(TRAINS, "results/ce/{run}/weights.safetensors"),
        rl="results/rl/{run}/weights.safetensors",
        classifiers="results/finetune/{run}/grid.json",
        listener=when(PARAMS.rerank.enabled, LISTENER),
        dial=when(PARAMS.rerank.enabled, "results/dial/{run}/scores.json"),
        distilled=when(PARAMS.distil.enabled, DISTILLED),
        scores="results/score_val/{run}/scores.json",
        compared=lambda wildcards: expand(
            "results/compare/{run}-{method}/scores.json",
            run=wildcards.run,
            method=study.comparisons.methods_of(wildcards.run),
        ),
        stale=if_stale("decode_test"),
    output:
        systems=update("results/decode_test/{run}/systems.json"),
        selection=update("results/decode_test/{run}/selection.json"),
        record=update("results/decode_test/{run}/record.json"),
    log:
        "logs/decode_test/{run}.log",
    benchmark:
        "logs/decode_test/{run}.tsv"
    threads: THREADS
    resources:
        **sized(8, hours=2),
    params:
        **params_of("decode_test"),
    shell:
        "{WORKER} decode_test/{wildcards.run} {log:q}"


rule score_test:
    """Score those captions. The run 'human' has one reference of each image in their place."""
    input:
        corpus=CORPUS,
        vocabulary=VOCABULARY,
        features=FEATURES,
        retriever=RETRIEVER,
        images=when(study.looks_at_images("test"), IMAGES),
        matcher=when("tiger" in PARAMS.evaluate.metrics, "results/matcher/weights.safetensors"),
        captions=when(is_model, "results/decode_test/{run}/systems.json"),
        stale=if_stale("score_test"),
    output:
        scores=update("results/score_test/{run}/scores.json"),
        record=update("results/score_test/{run}/record.json"),
    log:
        "logs/score_test/{run}.log",
    benchmark:
        "logs/score_test/{run}.tsv"
    wildcard_constraints:
        run=f"{RUN}|human",
    threads: lambda wildcards: threads_of(f"score_test/{wildcards.run}")
    resources:
        **sized(16, hours=4),
    params:
        **params_of("score_test"),
    shell:
        "{WORKER} score_test/{wildcards.run} {log:q}"
