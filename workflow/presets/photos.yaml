# For a few thousand photographs of your own: set data.path. The sizes are those of flickr8k.
extends: flickr8k
evaluate:
  metrics: [bleu_4, rouge_l, oor, coverage, hypernyms]
tracking:
  experiment: photos
