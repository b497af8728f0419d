# Everything that learns. Memory and time are sized for COCO on one GPU.


rule retriever:
    """Train the model that measures R@K."""
    input:
        study.inputs,
    output:
        "results/retriever/{fingerprint}.stamp",
    log:
        "logs/retriever/{fingerprint}.log",
    threads: study.context.threads
    resources:
        mem_mb=16000,
        runtime=6 * HOUR,
        gpu=study.gpu_request,
        local_gpus=study.gpu_claim,
        local_cpus=study.cpu_claim,
    shell:
        WORK


rule matcher:
    """Train the model behind our stand-in for TIGEr."""
    input:
        study.inputs,
    output:
        "results/matcher/{fingerprint}.stamp",
    log:
        "logs/matcher/{fingerprint}.log",
    threads: study.context.threads
    resources:
        mem_mb=16000,
        runtime=12 * HOUR,
        gpu=study.gpu_request,
        local_gpus=study.gpu_claim,
        local_cpus=study.cpu_claim,
    shell:
        WORK


rule listener:
    """Train the model that helps reranked to choose."""
    input:
        study.inputs,
    output:
        "results/listener/{fingerprint}.stamp",
    log:
        "logs/listener/{fingerprint}.log",
    threads: study.context.threads
    resources:
        mem_mb=16000,
        runtime=12 * HOUR,
        gpu=study.gpu_request,
        local_gpus=study.gpu_claim,
        local_cpus=study.cpu_claim,
    shell:
        WORK


rule ce:
    """Train a captioner with cross-entropy."""
    input:
        study.inputs,
    output:
        "results/ce/{run}/{fingerprint}.stamp",
    log:
        "logs/ce/{run}/{fingerprint}.log",
    threads: study.threads
    resources:
        mem_mb=16000,
        runtime=48 * HOUR,
        gpu=study.gpu_request,
        local_gpus=study.gpu_claim,
        local_cpus=study.cpu_claim,
    shell:
        WORK


rule rl:
    """Go on with self-critical training on CIDEr-D."""
    input:
        study.inputs,
    output:
        "results/rl/{run}/{fingerprint}.stamp",
    log:
        "logs/rl/{run}/{fingerprint}.log",
    threads: study.threads
    resources:
        mem_mb=16000,
        runtime=96 * HOUR,
        gpu=study.gpu_request,
        local_gpus=study.gpu_claim,
        local_cpus=study.cpu_claim,
    shell:
        WORK


rule finetune:
    """Fine-tune the classifier alone, once for each cell of the grid."""
    input:
        study.inputs,
    output:
        "results/finetune/{run}/{fingerprint}.stamp",
    log:
        "logs/finetune/{run}/{fingerprint}.log",
    threads: study.context.threads
    resources:
        mem_mb=16000,
        runtime=6 * HOUR,
        gpu=study.gpu_request,
        local_gpus=study.gpu_claim,
        local_cpus=study.cpu_claim,
    shell:
        WORK
