# Pictures and captions in, a corpus and features out.


rule data:
    """Generate or download the data set, or note the digest of the user's own."""
    input:
        stale=if_stale("data"),
    output:
        record=update("results/data/record.json"),
    log:
        "logs/data.log",
    benchmark:
        "logs/data.tsv"
    localrule: True  # compute nodes often have no network
    resources:
        **sized(2, hours=6, uses_device=False),
    params:
        **params_of("data"),
    shell:
        "{WORKER} data {log:q}"


rule corpus:
    """Read and check the captions, and build the vocabulary."""
    input:
        data="results/data/record.json",
        stale=if_stale("corpus"),
    output:
        corpus=update("results/corpus/corpus.json"),
        vocabulary=update("results/corpus/vocabulary.json"),
        images=update("results/corpus/images.json"),
        names=update("results/corpus/names.json"),
        record=update("results/corpus/record.json"),
    log:
        "logs/corpus.log",
    benchmark:
        "logs/corpus.tsv"
    resources:
        **sized(8, hours=1, uses_device=False),
    params:
        **params_of("corpus"),
    shell:
        "{WORKER} corpus {log:q}"


rule features:
    """Run the backbone over every image, or copy the user's own features."""
    input:
        images=IMAGES,
        names=when(PARAMS.features.path, "results/corpus/names.json"),
        stale=if_stale("features"),
    output:
        features=update("results/features/features.h5"),
        record=update("results/features/record.json"),
    log:
        "logs/features.log",
    benchmark:
        "logs/features.tsv"
    threads: THREADS * EXTRACTORS
    resources:
        **sized(16, hours=12, processes=EXTRACTORS),
    params:
        **params_of("features"),
    shell:
        "{WORKER} features {log:q}"


rule model_features:
    """Copy the features of a base that does not read the study's."""
    input:
        images=IMAGES,
        names="results/corpus/names.json",
        stale=if_stale("model_features"),
    output:
        features=update("results/model_features/{model}/features.h5"),
        record=update("results/model_features/{model}/record.json"),
    log:
        "logs/model_features/{model}.log",
    benchmark:
        "logs/model_features/{model}.tsv"
    wildcard_constraints:
        model=one_of(PARAMS.features.per_model),
    resources:
        **sized(16, hours=12, uses_device=False),
    params:
        **params_of("model_features"),
    shell:
        "{WORKER} model_features/{wildcards.model} {log:q}"


rule image_tokens:
    """Run a chat model's vision half over every image. Its wildcard is as in training.smk."""
    input:
        images=IMAGES,
        stale=if_stale("image_tokens"),
    output:
        tokens=update("results/{stage,image_tokens}/features.h5"),
        record=update("results/{stage,image_tokens}/record.json"),
    log:
        "logs/{stage}.log",
    benchmark:
        "logs/{stage}.tsv"
    threads: THREADS
    resources:
        **sized(32, hours=24),
    params:
        **params_of("image_tokens"),
    shell:
        "{WORKER} image_tokens {log:q}"
