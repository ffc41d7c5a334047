name: mitoses-readers
data:
  recipe: mitoses
  source: ../../data/mitoses
  sample: null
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
- 09_verdict
- 11_conditions
private: true
margin: 0.01
questions: []
conditions:
- share: null
  readers: 1
  wrong_labels: null
  epochs: null
  arms:
  - vanilla
- share: 0.33
  readers: 3
  wrong_labels: null
  epochs: null
  arms:
  - vanilla
- share: 0.2
  readers: 5
  wrong_labels: null
  epochs: null
  arms:
  - vanilla
- share: 0.2
  readers: 1
  wrong_labels: null
  epochs: null
  arms:
  - vanilla
note: The network and its settings won an earlier tuning on these images, with all
  five readers, and its test results had been seen. They were not tuned for any condition.
  Trials with a frozen encoder had been seen too, on these images and on AMi-Br, from
  which the external site comes. On AMi-Br, one reader on all the slides beat three
  readers on a third of them.
options: {}
tune: []
tuned: null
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
