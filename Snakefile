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
        "results/summary/record.json",
        expand("results/export/{name}/record.json", name=EXPORTS),
        when(PARAMS.report.enabled, "results/report/report.html"),


launcher.read_rules(rules.all.input)
