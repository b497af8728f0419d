# Every architecture once, and every method of the first paper on Att2in, on generated scenes.
models: [att2in, updown, transformer, adaatt, aoa, object_relation]
architectures:
  adaatt:
    embedding_size: 48
    hidden_size: 96
    attention_size: 48
    dropout: 0.1
  aoa:
    embedding_size: 48
    hidden_size: 64
    refiner_layers: 1
    heads: 4
    dropout: 0.1
    attention_dropout: 0.0
    gate_dropout: 0.0
  object_relation:
    hidden_size: 64
    feedforward_size: 128
    encoder_layers: 1
    decoder_layers: 2
    heads: 4
    dropout: 0.0
    region_dropout: 0.1
ce:
  per_model:
    object_relation:
      lr: 0.003
rl:
  per_model:
    object_relation:
      lr: 0.001
finetune:
  methods: [sft, wft, tau_norm, focal, anti_focal]
comparisons:
  methods: [nucleus, cider_btw, nli, disc_cap, joint_ce, only_ce, clip_reward, partial_off_policy]
  switch_on: [clip_reward]
  nli_model: word_overlap
  reward_model: listener
  grammar:
    batch_size: 50
    epochs: 10
    lr: 0.003
  joint_ce:
    rl_weight: [0.2, 0.5, 0.8]
tracking:
  experiment: comparisons
