# VinVL, Visual Paraphrase, the VAEs and CapGAN beside Att2in, on a part of Flickr8k.
extends: photos
threads: 1
models: [att2in, vinvl]
data:
  subset: {train: 2000, val: 300, test: 500}
vocabulary:
  min_count: 3
rl:
  epochs: 3
rerank:
  enabled: false
comparisons:
  methods: [visual_paraphrase, cvae, gmm_cvae, cap_gan]
  switch_on: []
  cvae:
    spread: [1.0, 2.0]
    kl_weight: [0.03, 0.1]
  gmm_cvae:
    spread: [1.0, 2.0]
    kl_weight: [0.03, 0.1]
  cap_gan:
    temperature: [0.33, 0.67]
    d_size: 128
    d_warmup: 300
    lr: 1.0e-4
    epochs: 1
evaluate:
  metrics: [bleu_4]
tracking:
  experiment: flickr8k_systems
