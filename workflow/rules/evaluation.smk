# Every cell is scored on validation, and only the chosen ones on test.


rule decode_val:
    """Caption the validation images with every system."""
    input:
        study.inputs,
    output:
        "results/decode_val/{run}/{fingerprint}.stamp",
    log:
        "logs/decode_val/{run}/{fingerprint}.log",
    threads: study.context.threads
    resources:
        mem_mb=8000,
        runtime=4 * HOUR,
        gpu=study.gpu_request,
        local_gpus=study.gpu_claim,
        local_cpus=study.cpu_claim,
    shell:
        WORK


rule score_val:
    """Score those captions."""
    input:
        study.inputs,
    output:
        "results/score_val/{run}/{fingerprint}.stamp",
    log:
        "logs/score_val/{run}/{fingerprint}.log",
    threads: study.context.threads
    resources:
        mem_mb=8000,
        runtime=2 * HOUR,
        gpu=study.gpu_request,
        local_gpus=study.gpu_claim,
        local_cpus=study.cpu_claim,
    shell:
        WORK


rule dial:
    """Sweep the dial, and the settings of reranked."""
    input:
        study.inputs,
    output:
        "results/dial/{run}/{fingerprint}.stamp",
    log:
        "logs/dial/{run}/{fingerprint}.log",
    threads: study.context.threads
    resources:
        mem_mb=16000,
        runtime=8 * HOUR,
        gpu=study.gpu_request,
        local_gpus=study.gpu_claim,
        local_cpus=study.cpu_claim,
    shell:
        WORK


rule decode_test:
    """Choose each method's cell, and caption the test images with it."""
    input:
        study.inputs,
    output:
        "results/decode_test/{run}/{fingerprint}.stamp",
    log:
        "logs/decode_test/{run}/{fingerprint}.log",
    threads: study.context.threads
    resources:
        mem_mb=8000,
        runtime=2 * HOUR,
        gpu=study.gpu_request,
        local_gpus=study.gpu_claim,
        local_cpus=study.cpu_claim,
    shell:
        WORK


rule score_test:
    """Score those captions."""
    input:
        study.inputs,
    output:
        "results/score_test/{run}/{fingerprint}.stamp",
    log:
        "logs/score_test/{run}/{fingerprint}.log",
    threads: study.context.threads
    resources:
        mem_mb=16000,
        runtime=4 * HOUR,
        gpu=study.gpu_request,
        local_gpus=study.gpu_claim,
        local_cpus=study.cpu_claim,
    shell:
        WORK
