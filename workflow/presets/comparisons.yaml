# Every architecture once, and every method of the first paper on Att2in, on generated scenes.
models: [att2in, updown, transformer, adaatt, aoa, object_relation]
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
