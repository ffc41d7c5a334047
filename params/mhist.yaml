# Wei et al.'s setting. It needs a GPU.
data:
  table: ../data/mhist/annotations.csv
  images: ../data/mhist/images.zip
  obtain: >-
    Request MHIST through the form at https://bmirds.github.io/MHIST/ and put annotations.csv and
    images.zip there as downloaded, or point to them with --set data.table=... --set data.images=...
  image: Image Name
  label: Majority Vote Label
  counts: {SSA: Number of Annotators who Selected SSA (Out of 7), HP: null}
  total: 7
  group: null              # its table names no slides, so the intervals are too narrow
  split: Partition
  positive: SSA
  validation: 0
  about: Colorectal polyps from MHIST (Wei et al. 2021), each read by seven pathologists.
model:                     # torchvision's ResNet-18, whose residual scales start at 1
  name: resnet18
  pretrained: false
  size: 224
  arguments: {zero_init_last: false}
proxies:
  teacher: {name: resnet18.tv_in1k, pretrained: true}
training: {epochs: 50, batch_size: 16, learning_rate: 1e-3, decay: 0.91, weight_decay: 1e-4, augment: histology}
seeds: 20
verdict_stage: 3           # their +4.5 and Figure 7 are stage 3, which they chose on the test set
private: true              # MHIST's terms forbid reproducing its images
vog: {checkpoints: []}     # no notebook here uses them, and they would take 1.8 GB
notebooks:
  - 01_data_stats
  - 02_agreement_curriculum
  - 03_controls
  - 04_confidence_proxies
  - 06_pathologist_kappa
  - 07_grad_cam
  - 08_rivals
  - 09_verdict
