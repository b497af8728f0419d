# VinVL, Visual Paraphrase, the VAEs and CapGAN beside Att2in, on Flickr8k.
extends: flickr8k
threads: 1
models: [att2in, vinvl]
rerank:
  enabled: false
distil:
  enabled: false
comparisons:
  methods: [visual_paraphrase, cvae, gmm_cvae, cap_gan]
  switch_on: []
  cvae:
    spread: [0.5, 1.0, 2.0]
  gmm_cvae:
    spread: [2.0, 4.0, 8.0]
  cap_gan:
    temperature: [0.33, 0.67]
    d_size: 128
    d_warmup: 300
    lr: 1.0e-4
    epochs: 1
evaluate:
  metrics: [bleu_4]
contrastive:
  enabled: false
tracking:
  experiment: flickr8k_systems
