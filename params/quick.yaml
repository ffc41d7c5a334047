# A few minutes on two cores, with nothing to download but the transfer teacher's weights.
# It shows every step at work. It is too short to answer the question.
data: {recipe: lidc}
model: {name: resnet18, width: 0.25, size: 32}
training: {epochs: 4, batch_size: 32, augment: histology}  # an outline has no up or down
seeds: 2
private: false
notebooks:
  - 01_data_stats
  - 02_agreement_curriculum
  - 03_controls
  - 04_confidence_proxies
  - 06_pathologist_kappa
  - 07_grad_cam
  - 08_rivals
  - 09_verdict
  - 10_hard_cases
proxies: {seeds: 1}
