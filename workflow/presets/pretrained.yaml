# The switch on a Hugging Face captioner. Set base to yours, and data.path for your own pictures.
extends: photos
base: Salesforce/blip-image-captioning-base
finetune:
  lr: [1.0e-4, 1.0e-5]
decode:
  batch_size: 10
rerank:
  enabled: false
contrastive:
  enabled: false
tracking:
  experiment: pretrained
