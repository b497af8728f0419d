# The objectives and samplers that the papers compare themselves with, and a plug-in's own.

NLI_MODEL = study.by_content(P.comparisons.nli_model)
REWARD_MODEL = study.by_content(P.comparisons.reward_model)
# What an objective can declare that it needs.
PREPARED = {
    "listener": LISTENER,
    "similar_images": "results/aids/similar_images/record.json",
    "entailment": "results/aids/entailment/record.json",
    "reward_model": "results/aids/reward_model/record.json",
}


def is_aid(*names):
    return lambda job: job.aid in names


# Those that are made with our listener, with a model like CLIP, and with any large model.
by_listener = is_aid("similar_images", *["reward_model"] * (REWARD_MODEL == "listener"))
by_clip = is_aid(*["reward_model"] * (REWARD_MODEL != "listener"))
by_network = is_aid("reward_model", *["entailment"] * (NLI_MODEL != "word_overlap"))


def is_in_place_of_rl(job):
    return not study.starts_anew(job)


def starting_weights(job):
    own = study.own_ce(study.retrainings[job.cell])
    return f"results/{f'retrain/{job.run}-{own}' if own else f'ce/{job.run}'}/weights.safetensors"


def has_switch(job):
    return study.has_switch(job.method)


rule aids:
    """Prepare what an objective needs: similar images, entailments, or a reward model."""
    input:
        corpus=CORPUS,
        vocabulary=VOCABULARY,
        features=FEATURES,
        listener=when(by_listener, LISTENER),
        images=when(by_clip, IMAGES),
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
        precision=when(by_network, P.precision),
        vocabulary=when(is_aid("similar_images", "reward_model"), MAX_WORDS),
        nli_model=when(is_aid("entailment"), NLI_MODEL),
        reward_model=when(is_aid("reward_model"), REWARD_MODEL),
        grammar=when(is_aid("reward_model"), P.comparisons.grammar),
        evaluate=when(by_clip, study.only("evaluate", "clip_prefix")),
    shell:
        "{WORKER} aids/{wildcards.aid} {log:q}"


rule retrain:
    """Train one setting of an objective in place of RL, or first its own CE stage."""
    input:
        corpus=CORPUS,
        vocabulary=VOCABULARY,
        features=FEATURES,
        aids=lambda job: [PREPARED[need] for need in study.needs(job.cell)],
        start=when(is_in_place_of_rl, starting_weights),
        stale=if_stale("retrain"),
    output:
        weights=update("results/retrain/{run}-{cell}/weights.safetensors"),
        record=update("results/retrain/{run}-{cell}/record.json"),
    log:
        "logs/retrain/{run}-{cell}.log",
    benchmark:
        "logs/retrain/{run}-{cell}.tsv"
    wildcard_constraints:
        cell=one_of(study.retrainings),
    threads: THREADS
    resources:
        **sized(16, hours=96, times=lambda job: study.retraining_epochs(job) / 20),
    params:
        model=study.model,
        seed=study.seed,
        retrain=lambda job: study.retrainings[job.cell].model_dump(exclude_none=True),
        precision=P.precision,
        vocabulary=MAX_WORDS,
        architectures=when(study.starts_anew, study.sizes),
        ce=when(study.starts_anew, study.ce),
        rl=when(is_in_place_of_rl, study.rl),
    shell:
        "{WORKER} retrain/{wildcards.run}-{wildcards.cell} {log:q}"


rule compare:
    """Try a method's settings on validation, and caption the test images with the best."""
    input:
        corpus=CORPUS,
        vocabulary=VOCABULARY,
        features=FEATURES,
        tokens=TOKENS,
        retriever=RETRIEVER,
        images=when(study.looks_at_images("val"), IMAGES),
        ce=when(
            lambda job: TRAINS and "ce" in study.bases(job.method),
            "results/ce/{run}/weights.safetensors",
        ),
        rl=when(lambda job: "rl" in study.bases(job.method), "results/rl/{run}/weights.safetensors"),
        retrained=lambda job: retrained_weights(job.run, job.method),
        captions="results/decode_val/{run}/rl.json",
        stale=if_stale("compare"),
    output:
        scores=update("results/compare/{run}-{method}/scores.json"),
        record=update("results/compare/{run}-{method}/record.json"),
    log:
        "logs/compare/{run}-{method}.log",
    benchmark:
        "logs/compare/{run}-{method}.tsv"
    wildcard_constraints:
        method=one_of([*P.comparisons.methods, "ce+switch"]),
    threads: THREADS
    resources:
        **sized(16, hours=12),
    params:
        model=study.model,
        seed=study.seed,
        decode=study.decode,
        diversity=study.diversity,
        select=SWITCH_BOUNDS,
        evaluate=study.evaluate("val"),
        curve_metrics=study.curve_metrics("val"),
        precision=when(study.looks_at_images("val") or has_switch, P.precision),
        vocabulary=when(has_switch, MAX_WORDS),
        finetune=when(has_switch, study.finetune),
        compare=study.compare,
    shell:
        "{WORKER} compare/{wildcards.run}-{wildcards.method} {log:q}"
