# Honda et al.'s settings. For numbers comparable with theirs, set features.path to their detector
# features, and evaluate.retriever to VSE++. Otherwise a ResNet-101 grid and our retriever stand in.
threads: auto
data:
  name: coco
  known_faulty: [167126] # a training picture that is broken in the official archive
vocabulary:
  rule: toolkit
features:
  backbone: microsoft/resnet-101
  image_size: 448
  grid: 6
  batch_size: 64
retriever:
  hidden_size: 1024
  dropout: 0.1
  epochs: 30
  batch_size: 128
  captions_per_image: 5
  lr: 0.0005
architectures:
  att2in:
    embedding_size: 512
    hidden_size: 512
    attention_size: 512
    dropout: 0.5
  updown:
    embedding_size: 1000
    hidden_size: 1000
    attention_size: 512
    dropout: 0.5
  transformer:
    hidden_size: 512
    feedforward_size: 2048
    encoder_layers: 6
    decoder_layers: 6
    heads: 8
    dropout: 0.1
    region_dropout: 0.5
  adaatt:
    embedding_size: 512
    hidden_size: 512
    attention_size: 512
    dropout: 0.5
  aoa:
    embedding_size: 1024
    hidden_size: 1024
    refiner_layers: 6
    heads: 8
    dropout: 0.5
    attention_dropout: 0.1
    gate_dropout: 0.3
  object_relation:
    hidden_size: 512
    feedforward_size: 2048
    encoder_layers: 6
    decoder_layers: 6
    heads: 8
    dropout: 0.1
    region_dropout: 0.5
  vinvl:
    hidden_size: 768
    feedforward_size: 3072
    layers: 12
    heads: 12
    bert: google-bert/bert-base-uncased
    dropout: 0.1
    masking: few
    tag_slots: 30
  visual_paraphrase: {embedding_size: 512, hidden_size: 512, attention_size: 512, dropout: 0.5}
  cvae: {embedding_size: 256, hidden_size: 512, latent_size: 150, dropout: 0.5}
  gmm_cvae: {embedding_size: 256, hidden_size: 512, latent_size: 150, dropout: 0.5, objects: 80}
  cap_gan: {embedding_size: 512, hidden_size: 512, layers: 3, noise_size: 50, dropout: 0.5}
ce:
  epochs: 30
  batch_size: 10
  captions_per_image: 5
  lr: 0.0005
  decay_every: 3
  decay_after: 0
  sampling_increase: 0.05
  validate_every: 3000
  per_model:
    transformer:
      epochs: 15
      schedule: noam
      lr: 0.0003125
      warmup_steps: 20000
      adam_beta2: 0.98
      adam_eps: 1.0e-9
      sampling_increase: 0.0
    vinvl:
      epochs: 60
      lr: 3.0e-5
      label_smoothing: 0.1
      sampling_increase: 0.0
    aoa:
      epochs: 25
      lr: 0.0002
      label_smoothing: 0.2
      sampling_max: 0.5
      validate_every: 6000
    object_relation:
      batch_size: 15
      schedule: noam
      lr: 0.000442
      warmup_steps: 10000
      adam_beta2: 0.98
      adam_eps: 1.0e-9
      sampling_increase: 0.0
rl:
  epochs: 20
  batch_size: 10
  lr: 5.0e-5
  baseline: greedy
  validate_every: 3000
  per_model:
    transformer:
      epochs: 25
      lr: 5.0e-6
      adam_beta2: 0.98
      adam_eps: 1.0e-9
    vinvl:
      epochs: 75
      lr: 3.0e-6
    aoa:
      epochs: 15
      lr: 2.0e-5
      schedule: plateau
      decay: 0.5
    object_relation:
      lr: 5.0e-6
      adam_beta2: 0.98
      adam_eps: 1.0e-9
finetune:
  lr: [1.0e-3, 1.0e-4, 1.0e-5, 1.0e-6]
  procedure: noisy
  per_model:
    vinvl: {lr: [1.0e-5, 1.0e-6], beta_prime: [0.01, 0.1, 1.0]}
decode:
  per_model:
    vinvl: {max_steps: 19, length_penalty: average} # as Oscar decodes
rerank:
  beam_size: 60
  detail: [0.25, 0.5, 0.75]
  listener_weight: [1.0, 2.0, 3.0]
listener:
  hidden_size: 1024
  dropout: 0.1
  epochs: 30
  batch_size: 256
  captions_per_image: 3
  lr: 0.0005
comparisons:
  methods: []
  joint_ce: {rl_weight: [0.2, 0.5, 0.8], lr: 1.0e-4}
  only_ce: {lr: 1.0e-4}
  cider_btw: {epochs: 50}
  nli: {epochs: 50, batch_size: 16}
  disc_cap: {batch_size: 128} # its negatives are the batch's other images
  visual_paraphrase: {batch_size: 16}
  cap_gan: {lr: 1.0e-6}
  per_model:
    transformer:
      joint_ce: {lr: 1.0e-5}
      only_ce: {lr: 1.0e-5}
      cider_btw: {epochs: 25}
      nli: {epochs: 25}
evaluate:
  metrics:
    [bleu_1, bleu_2, bleu_3, bleu_4, rouge_l, oor, coverage, hypernyms, meteor, spice, berts_plus,
     tiger, clip_score, ref_clip_score, judge]
report:
  sampled_images: null
contrastive:
  enabled: false
tracking:
  experiment: coco
