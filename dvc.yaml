# Snakemake owns the graph, and DVC versions its folders. Outputs persist, because DVC would
# otherwise delete every finished model of a stage in order to make one of them again.
stages:
  plan:
    desc: Fingerprint every job, so that DVC sees changes in capswitch and in your own data.
    cmd: capswitch plan --write
    always_changed: true
    outs:
      - results/plan
  data:
    cmd: snakemake --until data
    params:
      - data
    deps:
      - results/plan/data.json
    outs:
      - results/data:
          persist: true
  corpus:
    cmd: snakemake --until corpus
    params:
      - vocabulary.min_count
      - vocabulary.rule
      - vocabulary.tokenizer
    deps:
      - results/plan/corpus.json
      - results/data
    outs:
      - results/corpus:
          persist: true
  features:
    cmd: snakemake --until features
    params:
      - features
      - precision
    deps:
      - results/plan/features.json
      - results/corpus
    outs:
      - results/features:
          persist: true
  retriever:
    cmd: snakemake --until retriever matcher
    params:
      - retriever
      - vocabulary.max_words
    deps:
      - results/plan/retriever.json
      - results/plan/matcher.json
      - results/corpus
      - results/features
    outs:
      - results/retriever:
          persist: true
      - results/matcher:
          persist: true
  listener:
    cmd: snakemake --until listener
    params:
      - listener
      - rerank.enabled
      - vocabulary.max_words
    deps:
      - results/plan/listener.json
      - results/corpus
      - results/features
    outs:
      - results/listener:
          persist: true
  ce:
    cmd: snakemake --until ce
    params:
      - ce
      - architectures
      - models
      - seed
      - precision
      - vocabulary.max_words
    deps:
      - results/plan/ce.json
      - results/corpus
      - results/features
    outs:
      - results/ce:
          persist: true
  rl:
    cmd: snakemake --until rl
    params:
      - rl
      - base
    deps:
      - results/plan/rl.json
      - results/ce
    outs:
      - results/rl:
          persist: true
  finetune:
    cmd: snakemake --until finetune
    params:
      - finetune
    deps:
      - results/plan/finetune.json
      - results/rl
    outs:
      - results/finetune:
          persist: true
  decode_val:
    cmd: snakemake --until decode_val
    params:
      - decode
      - diversity
    deps:
      - results/plan/decode_val.json
      - results/finetune
    outs:
      - results/decode_val:
          persist: true
  score_val:
    cmd: snakemake --until score_val
    params:
      - evaluate.metrics
    deps:
      - results/plan/score_val.json
      - results/decode_val
      - results/retriever
    outs:
      - results/score_val:
          persist: true
  dial:
    cmd: snakemake --until dial
    params:
      - dial
      - rerank
    deps:
      - results/plan/dial.json
      - results/score_val
      - results/listener
    outs:
      - results/dial:
          persist: true
  comparisons:
    cmd: snakemake --until compare
    params:
      - comparisons
    deps:
      - results/plan/aids.json
      - results/plan/retrain.json
      - results/plan/compare.json
      - results/decode_val
      - results/retriever
      - results/listener
    outs:
      - results/aids:
          persist: true
      - results/retrain:
          persist: true
      - results/compare:
          persist: true
  decode_test:
    cmd: snakemake --until decode_test
    params:
      - select
    deps:
      - results/plan/decode_test.json
      - results/dial
      - results/compare
      - results/score_val
    outs:
      - results/decode_test:
          persist: true
  export:
    cmd: snakemake --until export
    deps:
      - results/plan/export.json
      - results/decode_test
    outs:
      - results/export:
          persist: true
  score_test:
    cmd: snakemake --until score_test
    params:
      - evaluate
    deps:
      - results/plan/score_test.json
      - results/decode_test
      - results/matcher
    outs:
      - results/score_test:
          persist: true
  summary:
    cmd: snakemake --until summary
    params:
      - pin
    deps:
      - results/plan/summary.json
      - results/score_test
    outs:
      - results/summary:
          persist: true
      - results/summary.csv:
          persist: true
  report:
    cmd: snakemake
    params:
      - report
    deps:
      - results/plan/diagnosis.json
      - results/plan/report.json
      - results/export
      - results/summary
    outs:
      - results/diagnosis:
          persist: true
      - results/report:
          persist: true

metrics:
  - results/summary/metrics.json

plots:
  - results/summary/trade_off.csv:
      title: Accuracy against discriminativeness, on validation
      template: workflow/plots/cells.json
      x: cider
      y: r_at_1
  - results/summary/ce_loss.csv:
      title: CE loss
      template: workflow/plots/curves.json
      x: step
      y: loss
  - results/summary/ce_validation.csv:
      title: CE validation CIDEr
      template: workflow/plots/curves.json
      x: step
      y: val_cider
  - results/summary/rl_reward.csv:
      title: RL sample reward
      template: workflow/plots/curves.json
      x: step
      y: reward
  - results/summary/rl_validation.csv:
      title: RL validation CIDEr
      template: workflow/plots/curves.json
      x: step
      y: val_cider
