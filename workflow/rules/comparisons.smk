# The methods that the papers compare themselves with, and the second paper's own.


rule aids:
    """Prepare what a method needs: similar images, entailments, a reward model."""
    input:
        study.inputs,
    output:
        "results/aids/{aid}/{fingerprint}.stamp",
    log:
        "logs/aids/{aid}/{fingerprint}.log",
    threads: study.context.threads
    resources:
        mem_mb=16000,
        runtime=24 * HOUR,
        gpu=study.gpu_request,
        local_gpus=study.gpu_claim,
        local_cpus=study.cpu_claim,
    shell:
        WORK


rule retrain:
    """Train one setting of a method, from the CE model."""
    input:
        study.inputs,
    output:
        "results/retrain/{run}/{fingerprint}.stamp",
    log:
        "logs/retrain/{run}/{fingerprint}.log",
    threads: study.context.threads
    resources:
        mem_mb=16000,
        runtime=96 * HOUR,
        gpu=study.gpu_request,
        local_gpus=study.gpu_claim,
        local_cpus=study.cpu_claim,
    shell:
        WORK


rule compare:
    """Try a method's settings on validation, and caption the test images with the best."""
    input:
        study.inputs,
    output:
        "results/compare/{run}/{fingerprint}.stamp",
    log:
        "logs/compare/{run}/{fingerprint}.log",
    threads: study.context.threads
    resources:
        mem_mb=16000,
        runtime=12 * HOUR,
        gpu=study.gpu_request,
        local_gpus=study.gpu_claim,
        local_cpus=study.cpu_claim,
    shell:
        WORK
