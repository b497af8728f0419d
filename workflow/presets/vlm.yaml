# The switch on a chat model, sized for two CPU cores. For your own pictures, set data.path.
extends: flickr8k
base: HuggingFaceTB/SmolVLM-256M-Instruct
chat:
  image_size: 512  # the model's own tile; a smaller one is quicker, and far worse
  rival_prompt: Describe this image in one short sentence, with the details that set it apart from similar images.
data:
  subset: {train: 1500, val: 200, test: 500}
features:
  backbone: facebook/dinov2-small  # for the retriever and the listener alone
vocabulary:
  min_count: 3
  max_words: auto
finetune:
  lr: [1.0e-3, 3.0e-4]
  beta_prime: [0.1, 1.0]
decode:
  beam_size: 1  # as the model's own generate; a wider beam makes it more generic
  batch_size: 20
dial:
  detail: [0.5, 0.75]
rerank:
  beam_size: 12
  guidance: 0.0
  detail: [0.75, 1.0]
  listener_weight: [0.3, 1.0, 2.0]
contrastive:
  detail: [0.5]  # each further one costs two passes over the validation images
diversity:
  enabled: false
evaluate:
  metrics: [bleu_4, rouge_l, oor, coverage, chair, meteor, judge]
report:
  sampled_images: 50
distil:
  enabled: false
tracking:
  experiment: vlm
