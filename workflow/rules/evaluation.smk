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
        mem_mb=8000,
        runtime=1 * HOUR,
        gpu=study.gpu_request,
        local_gpus=study.gpu_claim,
        local_cpus=study.cpu_claim,
    shell:
        WORK


rule summary:
    """Write results/summary.csv, and what DVC shows and plots."""
    input:
        study.inputs,
    output:
        "results/summary/{fingerprint}.stamp",
    log:
        "logs/summary/{fingerprint}.log",
    localrule: True
    resources:
        mem_mb=2000,
        runtime=1 * HOUR,
        local_cpus=study.one_cpu_claim,
    shell:
        WORK


rule summary_by_name:
    """Lets a command, or a rule of your own, ask for the table by its path."""
    input:
        study.table_inputs,
    output:
        "results/summary.csv",
    log:
        "logs/summary_by_name.log",
    localrule: True
    shell:
        "(cp results/summary/summary.csv {output}.new && mv {output}.new {output}) 2> {log}"
