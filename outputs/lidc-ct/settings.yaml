name: lidc-ct
data:
  recipe: null
  source: null
  sample: null
  table: ../../data/lidc-ct/labels.csv
  sheet: null
  encoding: utf-8-sig
  images: ../../data/lidc-ct/images
  obtain: 'To cut such crops from LIDC-IDRI''s DICOM files, use data: {recipe: lidc,
    source: FOLDER}.'
  image: image
  votes:
  - reader_1
  - reader_2
  - reader_3
  - reader_4
  annotator: null
  vote: null
  counts: null
  total: null
  label: label
  group: patient
  split: split
  difficulty: difficulty
  reference: diameter_mm
  classes: null
  abstain:
  - unsure
  missing: []
  positive: malignant
  normal: null
  thresholds: null
  test: 0.3
  validation: 0.15
  crop: null
  window: null
  about: The images are CT crops of lung nodules, 40 mm across. Votes are radiologists'
    opinions of malignancy, from LIDC-IDRI (Armato et al. 2011).
  simulated: false
  slots: true
model:
  name: resnet18
  width: 0.25
  pretrained: false
  size: 32
training:
  epochs: 15
  batch_size: 32
  learning_rate: 0.001
  decay: 0.91
  weight_decay: 0.0001
  augment: histology
  precision: mixed
seeds: 20
notebooks:
- 01_data_stats
- 02_agreement_curriculum
- 03_controls
- 04_confidence_proxies
- 05_vog_elbow
- 06_pathologist_kappa
- 07_grad_cam
- 08_rivals
- 09_verdict
private: true
margin: 0.01
proxies:
  teacher:
    name: resnet18.a1_in1k
    width: 1.0
    pretrained: true
  seeds: 5
vog:
  checkpoints: null
  until: null
  classes: null
  parts: 1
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
