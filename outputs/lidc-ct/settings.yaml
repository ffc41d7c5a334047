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
  feature_columns: null
  obtain: 'To cut such crops from LIDC-IDRI''s DICOM files, use data: {recipe: lidc,
    source: FOLDER}.'
  image: image
  extract: {}
  join: []
  table_file_from: null
  only: {}
  ignore: []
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
  rename: {}
  separator: null
  finding: null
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
- 08_rivals
- 09_verdict
- 11_conditions
private: true
margin: 0.01
questions: null
conditions:
- share: null
  readers: null
  wrong_labels: 0.0
  epochs: 3
  arms: null
- share: null
  readers: null
  wrong_labels: 0.2
  epochs: 3
  arms: null
- share: null
  readers: null
  wrong_labels: 0.4
  epochs: 3
  arms: null
- share: null
  readers: null
  wrong_labels: 0.0
  epochs: null
  arms: null
- share: null
  readers: null
  wrong_labels: 0.2
  epochs: null
  arms: null
- share: null
  readers: null
  wrong_labels: 0.4
  epochs: null
  arms: null
- share: 0.25
  readers: null
  wrong_labels: null
  epochs: null
  arms: null
note: 'The candidates for the baseline came from trials on these images, in which
  test results were seen. A whole run of both papers'' methods had been seen, with
  the same folds and seeds: the agreement curriculum was inconclusive, and VoG made
  no difference that matters. Shorter trials with 20% and 40% planted wrong labels
  had been seen too. At 40%, quadratic pacing and dropping the disputed images helped,
  so those conditions are a positive control, and the pacing is that of the trials.
  Trials of the rivals and of these conditions with cheaper models had also been seen.'
options: {}
tune: []
tuned:
  validation_auc:
    training.learning_rate=3e-3, data.crop=0.75: 0.964792
    training.learning_rate=0.001, data.crop=null: 0.957966
    ? training.learning_rate=2e-3, data.crop=null, model.pretrained=true, model.width=1,
      model.stages=2, training.epochs=8, training.decay=0.8
    : 0.953203
    ? training.learning_rate=0.001, data.crop=null, model.pretrained=true, model.width=1,
      model.stages=3, training.epochs=8, training.decay=0.8
    : 0.925682
  winner: 3d5271dd51d3e5e0ca0cc41d0605bbff
  labels: 35fb7dc5686bf65c60525f27fa931b78
  pixels: e3d56bb5578e48d98990b07da06b6b74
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
  - quadratic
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
