name: fracatlas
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
  frozen: false
  pooling: null
  hidden: 0
  size: 96
training:
  epochs: 8
  batch_size: 32
  learning_rate: 0.001
  decay: 0.8
  weight_decay: 0.0001
  augment: radiograph
  precision: mixed
  optimiser: adam
  balance: none
seeds: 3
folds: 5
verdict_stage: last
notebooks:
- 01_data_stats
- 05_vog_elbow
- 09_verdict
private: true
margin: 0.01
questions: null
conditions: null
note: The candidates for the baseline came from trials on these images, in which test
  results were seen. A whole run of this study had been seen too, in which VoG was
  inconclusive. The baseline, folds, seeds and methods are the same as in that run.
  The baseline was tuned in bfloat16, and the only change since is that it trains
  in float32.
options: {}
tune: []
tuned:
  validation_auc:
    the study's own settings: 0.86042
    model.size=64, data.crop=1, training.learning_rate=2e-3: 0.858132
    model.size=80, model.stages=2, training.learning_rate=2e-3: 0.8412
    model.pretrained=false, model.width=0.25, model.stages=4, model.size=64, training.epochs=15, training.decay=0.91: 0.80368
  winner: ab7c36df46ee7d055f2adcb9914ba486
  labels: ''
  pixels: ''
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
  subtype_controls: false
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
  lanes: 4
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
