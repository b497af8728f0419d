# What a study hands to people.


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


rule export:
    """Write the folder that `capswitch caption` takes."""
    input:
        study.inputs,
    output:
        "results/export/{run}/{fingerprint}.stamp",
    log:
        "logs/export/{run}/{fingerprint}.log",
    threads: study.context.threads
    resources:
        mem_mb=8000,
        runtime=1 * HOUR,
        gpu=study.gpu_request,
        local_gpus=study.gpu_claim,
        local_cpus=study.cpu_claim,
    shell:
        WORK


rule diagnosis:
    """Count the words that each system samples for training images."""
    input:
        study.inputs,
    output:
        "results/diagnosis/{run}/{fingerprint}.stamp",
    log:
        "logs/diagnosis/{run}/{fingerprint}.log",
    threads: study.context.threads
    resources:
        mem_mb=8000,
        runtime=4 * HOUR,
        gpu=study.gpu_request,
        local_gpus=study.gpu_claim,
        local_cpus=study.cpu_claim,
    shell:
        WORK


rule report:
    """Write the HTML report, with its tables and figures."""
    input:
        study.inputs,
    output:
        "results/report/{fingerprint}.stamp",
    log:
        "logs/report/{fingerprint}.log",
    localrule: True
    resources:
        mem_mb=4000,
        runtime=1 * HOUR,
        local_cpus=study.one_cpu_claim,
    shell:
        WORK
