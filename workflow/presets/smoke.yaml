# Every stage in about a minute, with no download. Too small to learn much.
models: [att2in]
data:
  scenes:
    train: 200
    val: 40
    test: 40
retriever:
  hidden_size: 32
  epochs: 4
  batch_size: 50
architectures:
  att2in:
    embedding_size: 24
    hidden_size: 32
    attention_size: 16
ce:
  epochs: 2  # so few that RL has something left to gain
  batch_size: 10
  lr: 0.01
  frequency_bias: true
rl:
  epochs: 2
  batch_size: 10
  lr: 0.001
finetune:
  lr: [0.01, 0.001]
dial:
  detail: [0.5, 1.0]
rerank:
  beam_size: 5
  detail: [0.5]
listener:
  hidden_size: 32
  epochs: 4
comparisons:
  methods: [partial_off_policy]
  switch_on: []
evaluate:
  metrics: [bleu_4, rouge_l, oor, coverage]
contrastive:
  enabled: false
tracking:
  experiment: smoke
