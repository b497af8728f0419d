# From pictures to the report. Parameters are in params.yaml.


include: "workflow/rules/common.smk"
include: "workflow/rules/data.smk"
include: "workflow/rules/training.smk"
include: "workflow/rules/evaluation.smk"
include: "workflow/rules/comparisons.smk"
include: "workflow/rules/reporting.smk"


rule all:
    default_target: True
    input:
        list(study.stamps.values()),
