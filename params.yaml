# The one source of parameters for Snakemake and DVC. A mistyped key is an error.
version: 3                # of the defaults for keys that this file leaves out
seed: 0                   # one value, or a list
models: [att2in, updown, transformer] # also vinvl, adaatt, aoa, object_relation
base: null                # a finished model, or a list of them, in place of models, ce and rl
prompt: Describe this image in one short sentence. # for a chat model in base
plugins: []               # your Python files, with metrics, losses or models of your own
pin: []                   # finished work to keep when its version changes: att2in, att2in/ce, features
precision: auto           # auto: bfloat16 where it is native and safe; or float32

# Changing these five reruns nothing.
device: auto              # auto takes cuda, then mps, then cpu
threads: 1                # for each job; auto: all CPUs, up to 8
processes: 1              # for features, ce and rl: one for each GPU, sharing every batch
save_every_seconds: 300   # also at each validation, and on SIGTERM
classifier_gigabytes: 4   # the memory for a grid's classifiers; more cells than fit take turns

chat:                     # for a chat model in base
  image_size: null        # null: the model's own; a smaller one may ruin its captions
  rival_prompt: null      # adds the row prompted: the model as it came, with this prompt
  head_rl: false          # first train its last layer by RL, with the keys of rl

data:
  name: scenes            # scenes, flickr8k or coco; generated or downloaded unless path is set
  path: null              # your own folder, or its file of captions; only ever read
  images: null            # the folder of images, if they are not beside or below path
  skip_faulty: false      # leave out images that are missing, broken or without a caption
  training_pictures: true # false, with features.path: only those of val and test are needed
  split:                  # for data that has none
    val: 0.1
    test: 0.1
    seed: 0
  subset:                 # a seeded draw of at most so many images; null: all
    train: null
    val: null
    test: null
    seed: 0
  scenes:
    train: 2000
    val: 500
    test: 500
    seed: 0

vocabulary:
  min_count: 5
  rule: train             # train: min_count or more in training; toolkit: more, over all splits
  tokenizer: words        # or characters, for scripts without spaces
  max_words: 16           # training captions are cut to this; auto: as long as the data needs

features:
  backbone: pixels        # pixels, or a Hugging Face vision model or DETR, by name or folder
  image_size: 24          # null: the backbone's own
  grid: 2                 # regions along each side
  batch_size: 16
  path: null              # features that you have already, in place of a backbone
  boxes: null             # their boxes, if those are stored apart
  tags: null              # for vinvl: a TSV file with the names of each image's objects

retriever:                # measures R@K; it also takes the schedule keys of ce
  text_encoder: null      # a pretrained one, such as sentence-transformers/all-MiniLM-L6-v2
  seed: 0
  hidden_size: 96
  dropout: 0.0
  temperature: 0.07
  epochs: 7
  batch_size: 50
  captions_per_image: 2
  lr: 0.005
  decay_every: 2

architectures:
  att2in:
    embedding_size: 48
    hidden_size: 96
    attention_size: 48
    dropout: 0.1
  updown:
    embedding_size: 48
    hidden_size: 80
    attention_size: 48
    dropout: 0.1
  transformer:
    hidden_size: 64
    feedforward_size: 128
    encoder_layers: 1
    decoder_layers: 2
    heads: 4
    dropout: 0.0
    region_dropout: 0.1
  adaatt:
    embedding_size: 48
    hidden_size: 96
    attention_size: 48
    dropout: 0.1
  aoa:
    embedding_size: 48
    hidden_size: 64
    refiner_layers: 1
    heads: 4
    dropout: 0.1
    attention_dropout: 0.0
    gate_dropout: 0.0
  object_relation:
    hidden_size: 64
    feedforward_size: 128
    encoder_layers: 1
    decoder_layers: 2
    heads: 4
    dropout: 0.0
    region_dropout: 0.1
  vinvl:
    bert: ''              # a Hugging Face BERT to start from; it brings its own sizes and tokens
    hidden_size: 64
    feedforward_size: 128
    layers: 2
    heads: 4
    dropout: 0.0
    masking: each         # each token in turn; few: Oscar's 1 to 3 in a caption
    tag_slots: 0          # 30 if the features have tags
  visual_paraphrase:      # this and the next three are for the comparisons of the same names
    embedding_size: 64
    hidden_size: 64
    attention_size: 32
    dropout: 0.1
  cvae:
    embedding_size: 64
    hidden_size: 128
    latent_size: 16
    dropout: 0.1
  gmm_cvae:
    embedding_size: 64
    hidden_size: 128
    latent_size: 16
    dropout: 0.1
    objects: 20
  cap_gan:
    embedding_size: 64
    hidden_size: 96
    layers: 2
    noise_size: 16
    dropout: 0.1

ce:
  epochs: 5
  batch_size: 20          # images
  captions_per_image: 3
  lr: 0.005               # the highest rate
  schedule: step          # constant, step, noam (with warmup_steps) or plateau (with patience)
  decay: 0.8              # step: times decay every decay_every epochs, counted from decay_after
  decay_every: 1
  decay_after: 2
  clip: 0.1               # each value of the gradient
  frequency_bias: false   # start the classifier's bias at the words' log-frequencies
  label_smoothing: 0.0
  sampling_increase: 0.0  # scheduled sampling: this much more every sampling_every epochs
  sampling_every: 5
  sampling_max: 0.25
  validate_every: null    # steps; null: once an epoch
  per_model:              # keys that differ for one model
    transformer:
      lr: 0.003
    object_relation:
      lr: 0.003
    vinvl:
      lr: 0.003

rl:                       # starts from the best CE weights; it also takes the schedule keys of ce
  epochs: 2
  batch_size: 20
  lr: 0.002
  schedule: constant
  baseline: leave_one_out # or greedy
  samples: 5
  validate_every: null
  per_model:
    transformer:
      lr: 0.001
    object_relation:
      lr: 0.001
    vinvl:
      lr: 0.0005

finetune:
  methods: [sft, wft]     # wft gives wft_bp too; docs/comparisons.md has more
  lr: [0.03, 0.01]
  beta_prime: [0.1, 1.0]
  procedure: shared       # shared: one pass without dropout; noisy: the authors', dropout on
  epochs: 1
  batch_size: 10

decode:
  decoder: beam           # beam, greedy or sample (with temperature)
  beam_size: 5
  max_steps: auto         # the most tokens in a caption; auto follows vocabulary.max_words
  length_penalty: none    # none, average or wu (with length_alpha)
  suppress_unknown: true
  ban_bad_endings: false
  batch_size: 100

dial:                     # ours: 0 is the RL model's classifier, and 1 the switch's
  detail: [0.25, 0.5, 0.75, 1.0]
  no_stutter: true        # no doubled word or repeated phrase; also for reranked and distilled

rerank:                   # ours: every combination is tried on validation
  enabled: true
  beam_size: 20
  detail: [0.25, 0.5, 0.75]
  length_weight: [0.5]
  listener_weight: [0.3, 1.0, 3.0]
  prefer_ended: true      # rank captions that max_steps cut off last
  guidance: 0.0           # how strongly the listener steers the beam

listener:                 # helps reranked to choose; it takes the keys of retriever
  text_encoder: null
  hidden_size: 96
  dropout: 0.0
  epochs: 7
  batch_size: 50
  captions_per_image: 2
  lr: 0.005

distil:                   # ours: teach the captioner the choices of reranked
  enabled: false
  epochs: 6
  captions_per_image: 2   # the best so many candidates
  lr: 0.002
  decay: 0.65
  length_weight: 3.0      # in choosing those; null: that of reranked
  guidance: 0.3           # how much of the listener's view of each word to learn too
  share: [0.5, 0.7, 0.8, 0.9, 1.0] # of the way from the RL model's weights; chosen on validation

contrastive:              # ours: caption each picture against its look-alikes in the same split
  enabled: true
  detail: [0.25, 0.5, 0.75, 1.0] # the strength of the contrast; chosen on validation

comparisons:              # docs/comparisons.md lists the methods, and the keys of each
  methods: [partial_off_policy, temperature]
  models: null            # those that get them; null: the first of models
  switch_on: [partial_off_policy] # of those methods, or ce: where the switch goes besides RL
  partial_off_policy:     # every combination is tried on validation
    epsilon: [0.1]        # the share of images whose samples the frozen CE model writes
    weights: [one]        # one, truncated or exact
    advantage: [positive] # reward, positive, leave_one_out or greedy
  temperature:
    temperature: [0.5, 0.75, 1.0, 1.5, 2.0]

diversity:                # several captions for each image, and the metrics of such sets
  enabled: true
  captions: 5
  curve_metrics: [cider, bleu_4] # accuracy on validation; also meteor and spice, which are slow

select:
  min_cider_share: 0.5    # a cell must keep this share of the RL model's validation CIDEr
  reranked_cider_loss: 0.0 # the share of it that reranked may lose
  max_chair_rise: null    # the points of chair_i that a cell may have above the RL model
  reranked_chair_rise: null # likewise, for reranked

evaluate:                 # surface counts, CIDEr and R@K are always computed
  # Also: bleu_1 to bleu_3, spice, berts_plus, clip_score, ref_clip_score, judge, chair.
  # meteor and spice need Java.
  metrics: [bleu_4, rouge_l, oor, coverage, hypernyms, meteor, tiger]
  retriever: null         # for R@K: a VSE++ checkpoint, or a Python file with your own model
  retriever_vocabulary: null # that checkpoint's coco_vocab.pkl
  judge_model: google/siglip-base-patch16-224
  clip_model: openai/clip-vit-base-patch32
  clip_prefix: "A photo depicts "
  bert_model: google-bert/bert-base-uncased
  objects: null           # for chair: COCO's instances of your images
  synonyms: null          # for chair: the names of objects; null downloads the published list
  detector_model: null    # for chair without objects, such as facebook/detr-resnet-50

report:
  enabled: true
  sampled_images: 1000    # training images for the word-frequency figure; null: all; 0: no figure
  table:                  # for your paper: results/report/tables/custom.tex, .md and .csv
    columns: []           # such as [cider, bleu_4, r_at_1]; empty: those of the main table
    rows: []              # such as [rl, wft_bp, human], or [att2in/rl]; empty: all
    labels: {}            # such as {wft_bp: Ours, cider: C}
  examples: []            # test images for results/report/examples/figure.tex; empty: at random

tracking:
  enabled: true
  experiment: scenes      # its name in MLflow
