# The first paper's experiment on real photographs, sized for an hour on two CPU cores.
models: [att2in]
threads: auto
data:
  name: flickr8k
features:
  backbone: facebook/dinov2-small
  image_size: 168
  grid: 3
retriever:
  hidden_size: 256
  dropout: 0.2
  epochs: 12
  batch_size: 128
  captions_per_image: 1
  lr: 0.002
architectures:
  att2in:
    embedding_size: 256
    hidden_size: 256
    attention_size: 128
    dropout: 0.25
  updown:
    embedding_size: 256
    hidden_size: 256
    attention_size: 128
    dropout: 0.25
  transformer:
    hidden_size: 256
    feedforward_size: 512
    encoder_layers: 1
    decoder_layers: 2
    dropout: 0.1
    region_dropout: 0.25
ce:
  epochs: 8
  batch_size: 32
  lr: 0.002
  decay: 0.7
  decay_after: 3
  per_model:
    transformer:
      lr: 0.0007
rl:
  epochs: 7
  batch_size: 32
  lr: 0.0003
  per_model:
    transformer:
      lr: 0.0001
finetune:
  lr: [0.001, 0.0003]
tracking:
  experiment: flickr8k
