# Shi et al.'s claims on Flickr8k: twelve RL runs from one CE model, and every sampler.
extends: photos
vocabulary:
  max_words: 16  # as in the papers
threads: 1
comparisons:
  methods:
    [partial_off_policy, entropy, count_bonus, weighted_reward, temperature, top_k, top_p,
     diverse_beam]
  switch_on: [partial_off_policy]
  partial_off_policy:
    - {epsilon: [0.05, 0.1, 0.5], weights: one, advantage: positive}
    - {epsilon: 0.1, weights: one, advantage: reward}
    - {epsilon: 0.1, weights: truncated, advantage: leave_one_out}
  entropy:
    eta: [0.003, 0.006]
  count_bonus:
    eta: [0.1, 1.0]
  weighted_reward:
    alpha: [0.5, 1.0]
  temperature:
    temperature: [0.25, 0.5, 0.75, 1.0, 1.25, 1.5, 2.0]
  top_k:
    k: [2, 3, 5, 10, 20]
  top_p:
    p: [0.5, 0.7, 0.8, 0.9, 0.95]
  diverse_beam:
    penalty: [0.2, 0.5, 1.0, 2.0, 3.0, 6.0]
evaluate:
  metrics: [bleu_4]
contrastive:
  enabled: false
tracking:
  experiment: diversity
