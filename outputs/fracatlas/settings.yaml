name: fracatlas
data:
  recipe: fracatlas
  source: ../../data/fracatlas
  sample: 1200
  table: null
  sheet: null
  encoding: utf-8-sig
  images: null
  obtain: ''
  image: null
  votes: null
  annotator: null
  vote: null
  counts: null
  total: null
  label: null
  group: null
  split: null
  difficulty: null
  reference: null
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
  name: resnet18
  width: 0.25
  pretrained: false
  size: 64
training:
  epochs: 30
  batch_size: 32
  learning_rate: 0.001
  decay: 0.91
  weight_decay: 0.0001
  augment: radiograph
  precision: mixed
seeds: 5
notebooks:
- 01_data_stats
- 05_vog_elbow
- 09_verdict
private: true
margin: 0.01
proxies:
  teacher:
    name: resnet18.a1_in1k
    width: 1.0
    pretrained: true
  seeds: null
vog:
  checkpoints: null
  until: null
  classes: null
  parts: 4
pacing:
  functions:
  - linear
  start: 0.2
  until: 0.8
hardware:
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
