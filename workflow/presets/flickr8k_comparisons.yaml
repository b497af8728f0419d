# Honda et al.'s comparisons on Flickr8k, with one setting for each method that trains a body.
extends: photos
vocabulary:
  max_words: 16  # as in the papers
threads: 1
finetune:
  methods: [sft, wft, tau_norm, focal, anti_focal]
comparisons:
  methods: [nucleus, cider_btw, disc_cap, joint_ce, only_ce]
evaluate:
  metrics: [bleu_4]
contrastive:
  enabled: false
tracking:
  experiment: flickr8k_comparisons
