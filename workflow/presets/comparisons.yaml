# Every architecture once, and the rivals of both papers beside Att2in, on generated scenes.
models: [att2in, updown, transformer, vinvl, adaatt, aoa, object_relation]
finetune:
  methods: [sft, wft, tau_norm, focal, anti_focal]
comparisons:
  methods:
    [nucleus, cider_btw, nli, disc_cap, joint_ce, only_ce, clip_reward, visual_paraphrase,
     partial_off_policy, cvae, gmm_cvae, cap_gan]
  switch_on: [clip_reward]
  nli_model: word_overlap
  reward_model: listener
  grammar:
    batch_size: 50
    epochs: 10
    lr: 0.003
  joint_ce:
    rl_weight: [0.2, 0.5, 0.8]
  cvae:
    spread: [1.0, 2.0]
    kl_weight: [0.1, 0.5]
  gmm_cvae:
    spread: [1.0, 2.0]
  cap_gan:
    temperature: [0.33, 0.67]
    d_size: 64
    d_warmup: 300
    lr: 1.0e-4
    epochs: 1
contrastive:
  enabled: false
tracking:
  experiment: comparisons
