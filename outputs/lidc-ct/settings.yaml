name: lidc-ct
data:
  recipe: null
  source: null
  sample: null
  table: ../../data/lidc-ct/labels.csv
  sheet: null
  encoding: utf-8-sig
  images: ../../data/lidc-ct/images
  features: null
  obtain: 'To cut such crops from LIDC-IDRI''s DICOM files, use data: {recipe: lidc,
    source: FOLDER}.'
  image: image
  only: {}
  votes:
  - reader_1
  - reader_2
  - reader_3
  - reader_4
  annotator: null
  vote: null
  counts: null
  total: null
  repeats: error
  label: label
  group: patient
  split: null
  difficulty: difficulty
  reference: diameter_mm
  site: null
  external: []
  classes: null
  abstain:
  - unsure
  missing: []
  positive: malignant
  normal: null
  thresholds: null
  test: 0.3
  validation: 0.15
  crop: 0.75
  window: null
  about: The images are CT crops of lung nodules, 40 mm across. Votes are radiologists'
    opinions of malignancy, from LIDC-IDRI (Armato et al. 2011). What stands in for
    a difficulty score is one reader's rating of subtlety.
  simulated: false
  slots: true
model:
  name: resnet18.a1_in1k
  width: 0.25
  pretrained: false
  arguments: {}
  stages: null
  frozen: false
  pooling: null
  hidden: 0
  size: 32
training:
  epochs: 15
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
- 01_data_stats
- 02_agreement_curriculum
- 03_controls
- 04_confidence_proxies
- 05_vog_elbow
- 06_pathologist_kappa
- 09_verdict
private: true
margin: 0.01
options: {}
tune: []
tuned:
  validation_auc:
    training.learning_rate=3e-3, data.crop=0.75: 0.964792
    training.learning_rate=0.001, data.crop=None: 0.957966
    ? training.learning_rate=2e-3, data.crop=None, model.pretrained=true, model.width=1,
      model.stages=2, training.epochs=8, training.decay=0.8
    : 0.953203
    ? training.learning_rate=0.001, data.crop=None, model.pretrained=true, model.width=1,
      model.stages=3, training.epochs=8, training.decay=0.8
    : 0.925682
  winner: 3d5271dd51d3e5e0ca0cc41d0605bbff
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
