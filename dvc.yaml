# Snakemake owns the graph, and DVC versions its folders. There are few stages here, as each one
# starts Snakemake. Outputs persist: DVC would otherwise delete every finished model of a stage in
# order to make one of them again.
# No stage lists `params:`, since the fingerprints in results/plan cover every key.
stages:
  plan:
    desc: Fingerprint every job, so that DVC sees changes in parameters, data, plug-ins and capswitch.
    cmd: capswitch plan --write
    always_changed: true
    outs:
      - results/plan
  features:
    desc: The data set, its corpus and its features.
    cmd: snakemake --until features model_features image_tokens
    deps:
      - results/plan/data.json
      - results/plan/corpus.json
      - results/plan/features.json
      - results/plan/model_features.json
      - results/plan/image_tokens.json
    outs:
      - results/data:
          persist: true
      - results/corpus:
          persist: true
      - results/features:
          persist: true
      - results/model_features:
          persist: true
      - results/image_tokens:
          persist: true
  rl:
    desc: Every model that is trained whole.
    cmd: snakemake trained_models
    deps:
      - results/plan/retriever.json
      - results/plan/matcher.json
      - results/plan/listener.json
      - results/plan/ce.json
      - results/plan/rl.json
      - results/plan/aids.json
      - results/plan/retrain.json
      - results/corpus
      - results/features
      - results/model_features
      - results/image_tokens
    outs:
      - results/retriever:
          persist: true
      - results/matcher:
          persist: true
      - results/listener:
          persist: true
      - results/ce:
          persist: true
      - results/rl:
          persist: true
      - results/aids:
          persist: true
      - results/retrain:
          persist: true
  report:
    desc: The switch, captions, scores and the report.
    cmd: snakemake
    deps:
      - results/plan/states.json
      - results/plan/finetune.json
      - results/plan/decode_val.json
      - results/plan/score_val.json
      - results/plan/dial.json
      - results/plan/distil.json
      - results/plan/compare.json
      - results/plan/decode_test.json
      - results/plan/export.json
      - results/plan/score_test.json
      - results/plan/diagnosis.json
      - results/plan/summary.json
      - results/plan/report.json
      - results/corpus
      - results/features
      - results/model_features
      - results/image_tokens
      - results/retriever
      - results/matcher
      - results/listener
      - results/ce
      - results/rl
      - results/retrain
    outs:
      - results/states:
          persist: true
      - results/finetune:
          persist: true
      - results/decode_val:
          persist: true
      - results/score_val:
          persist: true
      - results/dial:
          persist: true
      - results/distil:
          persist: true
      - results/compare:
          persist: true
      - results/decode_test:
          persist: true
      - results/export:
          persist: true
      - results/score_test:
          persist: true
      - results/diagnosis:
          persist: true
      - results/summary:
          persist: true
      - results/report:
          persist: true
      - results/summary.csv:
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
