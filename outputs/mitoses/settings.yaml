name: mitoses
data:
  recipe: mitoses
  source: ../../data/mitoses
  sample: null
  table: null
  sheet: null
  encoding: utf-8-sig
  images: null
  features: null
  obtain: ''
  image: null
  only: {}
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
  classes: null
  abstain:
  - unsure
  missing: []
  positive: null
  normal: null
  thresholds: null
  test: 0.3
  validation: 0.15
  crop: 0.375
  window: null
  about: ''
  simulated: false
  slots: false
model:
  name: resnet18.a1_in1k
  width: 1.0
  pretrained: true
  arguments: {}
  stages: 2
  frozen: false
  pooling: null
  hidden: 0
  size: 48
training:
  epochs: 8
  batch_size: 32
  learning_rate: 0.002
  decay: 0.8
  weight_decay: 0.0001
  augment: histology
  precision: mixed
  optimiser: adam
  balance: none
seeds: 3
folds: 5
verdict_stage: last
notebooks:
- 01_data_stats
- 02_agreement_curriculum
- 03_controls
- 06_pathologist_kappa
- 09_verdict
- 10_hard_cases
private: true
margin: 0.01
options: {}
tune: []
tuned:
  validation_auc:
    model.stages=2, training.learning_rate=2e-3: 0.864498
    model.stages=3, training.learning_rate=0.001: 0.856809
    ? model.stages=4, training.learning_rate=0.001, model.pretrained=false, model.width=0.25,
      model.size=32, training.epochs=14, training.decay=0.91, data.crop=0.5
    : 0.713461
    ? model.stages=3, training.learning_rate=0.001, model.frozen=true, model.size=128,
      training.epochs=30, training.decay=0.91, data.crop=0.5
    : 0.701311
  winner: 98bfa06991249a5770e3a5bc49d57239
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
