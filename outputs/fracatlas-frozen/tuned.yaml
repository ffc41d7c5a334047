name: fracatlas-frozen
data:
  recipe: fracatlas
  source: ../../data/fracatlas
  sample: 1200
  table: null
  sheet: null
  encoding: utf-8-sig
  images: null
  features: null
  feature_columns: null
  obtain: ''
  image: null
  extract: {}
  join: []
  table_file_from: null
  only: {}
  ignore: []
  votes: null
  annotator: null
  vote: null
  counts: null
  total: null
  repeats: error
  label: null
  group: null
  split: null
  difficulty: null
  reference: null
  site: null
  external: []
  rename: {}
  separator: null
  finding: null
  classes: null
  abstain:
  - unsure
  missing: []
  positive: null
  normal: null
  thresholds: null
  test: 0.3
  validation: 0.15
  crop: null
  window: null
  about: ''
  simulated: false
  slots: false
model:
  name: resnet18.a1_in1k
  width: 1.0
  pretrained: true
  arguments: {}
  stages: 3
  frozen: true
  pooling: null
  hidden: 0
  size: 224
training:
  epochs: 30
  batch_size: 32
  learning_rate: 0.003
  decay: 0.91
  weight_decay: 0.0001
  augment: histology
  precision: mixed
  optimiser: adam
  balance: none
seeds: 3
folds: 5
verdict_stage: last
notebooks:
- 09_verdict
private: true
margin: 0.01
questions: null
conditions: null
note: A whole run of this study had been seen, with the same candidates, folds and
  seeds. So had the fine-tuned network's test results on these images.
options: {}
tune: []
tuned:
  validation_auc:
    model.stages=3, training.learning_rate=3e-3: 0.845729
    model.stages=null, training.learning_rate=3e-3, training.weight_decay=1e-2: 0.831128
    model.stages=null, training.learning_rate=0.001: 0.831119
    model.stages=null, training.learning_rate=3e-4: 0.822076
  winner: 7bb3a3570c210897eb1803a3a7b43dbf
  labels: b9b7c63798857b0a22b46edcaee3e24c
  pixels: 99b2484df82f665b9b17158778afc849
proxies:
  teacher:
    name: resnet18.a1_in1k
    width: 1.0
    pretrained: true
    arguments: {}
    stages: null
    frozen: false
    pooling: null
    hidden: 0
  seeds: null
vog:
  checkpoints: null
  until: null
  classes: null
  parts: null
  subtype_controls: true
pacing:
  functions:
  - linear
  start: 0.2
  until: 0.8
hardware:
  device: auto
  threads: 1
  workers_per_gpu: 1
  cuda_graphs: false
slurm:
  partition: null
  account: null
  minutes: 240
  gpus: 1
  cpus: 1
  memory_gb: 16
  seeds_per_job: 1
  gpu_type: null
  constraint: null
  qos: null
  setup: []
  options: {}
