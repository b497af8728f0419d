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
        **sized(2, hours=6, computes=False),
    params:
        data=study.data,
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
        **sized(8, hours=1, computes=False),
    params:
        data=study.without("data", "name", "path", "images", "scenes")
        | {"needs_images": not P.features.path},
        vocabulary=study.without("vocabulary", "max_words"),
        base_pictures=study.base_pictures,
    shell:
        "{WORKER} corpus {log:q}"


rule features:
    """Run the backbone over every image, or copy the user's own features."""
    input:
        images=IMAGES,
        names=when(P.features.path, "results/corpus/names.json"),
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
        precision=when("grid" in study.features, P.precision),
        features=study.features,
    shell:
        "{WORKER} features {log:q}"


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
        base=study.by_content(P.base),
        chat=study.only("chat", "image_size"),
        precision=P.precision,
    shell:
        "{WORKER} image_tokens {log:q}"
