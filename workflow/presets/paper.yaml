# Honda et al.'s protocol: the switch on their three released models, and nothing of ours.
base: [inputs/att2in_scst, inputs/updown_scst, inputs/trans_scst]
precision: float32
threads: auto
data:
  name: coco
  training_pictures: false
vocabulary:
  rule: toolkit
features:
  path: inputs/cocobu_att
finetune:
  methods: [sft, wft]
  lr: [1.0e-3, 1.0e-4, 1.0e-5, 1.0e-6]
  beta_prime: [0.1, 1.0]
  procedure: noisy
  per_model:
    vinvl: {lr: [1.0e-5, 1.0e-6], beta_prime: [0.01, 0.1, 1.0]}
decode:
  per_model:
    vinvl: {max_steps: 19, length_penalty: average} # as Oscar decodes
dial:
  detail: []
rerank:
  enabled: false
comparisons:
  methods: []
  switch_on: []
diversity:
  enabled: false
select:
  min_cider_share: 0.0 # they choose by validation R@1 alone
evaluate:
  metrics: [oor, spice, berts_plus, clip_score, ref_clip_score]
  retriever: inputs/runs/coco_vse++_resnet_restval_finetune/model_best.pth.tar
  retriever_vocabulary: inputs/vocab/coco_vocab.pkl
report:
  sampled_images: 0
contrastive:
  enabled: false
tracking:
  experiment: paper
