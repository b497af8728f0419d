# Pictures and captions in, a corpus and features out.


rule data:
    """Generate or download the data set, or note the digest of the user's own."""
    input:
        study.inputs,
    output:
        "results/data/{fingerprint}.stamp",
    log:
        "logs/data/{fingerprint}.log",
    localrule: True  # compute nodes often have no network
    resources:
        mem_mb=2000,
        runtime=6 * HOUR,
        local_cpus=study.one_cpu_claim,
    shell:
        WORK


rule corpus:
    """Read and check the captions, and build the vocabulary."""
    input:
        study.inputs,
    output:
        "results/corpus/{fingerprint}.stamp",
    log:
        "logs/corpus/{fingerprint}.log",
    resources:
        mem_mb=8000,
        runtime=1 * HOUR,
        local_cpus=study.one_cpu_claim,
    shell:
        WORK


rule features:
    """Run the backbone over every image."""
    input:
        study.inputs,
    output:
        "results/features/{fingerprint}.stamp",
    log:
        "logs/features/{fingerprint}.log",
    threads: study.threads
    resources:
        mem_mb=16000,
        runtime=12 * HOUR,
        gpu=study.gpu_request,
        local_gpus=study.gpu_claim,
        local_cpus=study.cpu_claim,
    shell:
        WORK
