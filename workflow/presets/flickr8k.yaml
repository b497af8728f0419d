# Honda et al.'s experiment on real photographs, sized for two CPU cores.
extends: photos
vocabulary:
  max_words: 16  # as in the papers
features:
  backbone: facebook/dinov2-base
retriever:
  text_encoder: sentence-transformers/all-MiniLM-L6-v2
  dropout: 0.3
  epochs: 6
  batch_size: 256
  captions_per_image: 5
  lr: 0.002
listener:
  text_encoder: sentence-transformers/all-MiniLM-L12-v2
  epochs: 6
  captions_per_image: 5
  lr: 0.002
rerank:
  beam_size: 20
  guidance: 0.8
  listener_weight: [3.0, 6.0, 10.0]
distil:
  enabled: true
evaluate:
  metrics: [bleu_4, rouge_l, oor, coverage, chair, hypernyms, meteor, clip_score, judge]
  # The judge's own embeddings, so this stand-in for CLIPScore costs nothing more.
  clip_model: google/siglip-base-patch16-224
  clip_prefix: ""
tracking:
  experiment: flickr8k
