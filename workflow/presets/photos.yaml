# For a few thousand photographs of your own, in any language: set data.path. Sized for two CPU cores.
models: [att2in]
threads: auto
data:
  name: flickr8k
vocabulary:
  max_words: auto
features:
  backbone: facebook/dinov2-small
  image_size: 168
  grid: 3
retriever:
  hidden_size: 256
  dropout: 0.2
  epochs: 10
  batch_size: 128
  captions_per_image: 1
  lr: 0.003
architectures:
  att2in:
    embedding_size: 192
    hidden_size: 192
    attention_size: 96
    dropout: 0.2
  updown:
    embedding_size: 192
    hidden_size: 192
    attention_size: 96
    dropout: 0.2
  transformer:
    hidden_size: 256
    feedforward_size: 512
    encoder_layers: 1
    decoder_layers: 2
    dropout: 0.1
    region_dropout: 0.25
  adaatt: {embedding_size: 192, hidden_size: 192, attention_size: 96, dropout: 0.2}
  aoa: {embedding_size: 192, hidden_size: 192, dropout: 0.2, attention_dropout: 0.1}
  object_relation: {hidden_size: 256, feedforward_size: 512, dropout: 0.1, region_dropout: 0.25}
  vinvl: {hidden_size: 192, feedforward_size: 384, dropout: 0.1}
  visual_paraphrase: {embedding_size: 192, hidden_size: 192, attention_size: 96, dropout: 0.2}
  cvae: {embedding_size: 192, hidden_size: 256, latent_size: 32, dropout: 0.2}
  gmm_cvae: {embedding_size: 192, hidden_size: 256, latent_size: 32, dropout: 0.2, objects: 80}
  cap_gan: {embedding_size: 192, hidden_size: 192, noise_size: 50, dropout: 0.2}
ce:
  epochs: 6
  batch_size: 32
  captions_per_image: 5
  lr: 0.003
  decay: 0.6
  decay_after: 2
  frequency_bias: true
  per_model:
    transformer:
      lr: 0.0007
    object_relation:
      lr: 0.0007
    vinvl:
      lr: 0.001
rl:
  epochs: 5
  batch_size: 32
  lr: 0.0005
  per_model:
    transformer:
      lr: 0.0001
    object_relation:
      lr: 0.0001
    vinvl:
      lr: 0.0001
finetune:
  lr: [0.001, 0.0005]
rerank:
  beam_size: 60
  detail: [0.5, 0.75]
  listener_weight: [1.0, 2.0, 3.0]
listener:
  hidden_size: 256
  dropout: 0.3
  epochs: 12
  batch_size: 256
  captions_per_image: 3
  lr: 0.003
comparisons:
  methods: []
evaluate:
  metrics: [bleu_4, rouge_l, oor, coverage, hypernyms]
tracking:
  experiment: photos
