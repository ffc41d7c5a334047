# Wei et al.'s curriculum on H&E, sized for a CPU. `easyfirst tune mitoses` chooses the baseline.
# Published in outputs/mitoses.
data:
  recipe: mitoses          # downloads it, unless `source` names a local copy
  crop: 0.375              # the central 48 px of 128, where the cell is
model: {name: resnet18.a1_in1k, pretrained: true, stages: 3, size: 48}
training: {epochs: 8, decay: 0.8}
tune:
  - {}
  - {model.stages: 2, training.learning_rate: 2e-3}
  - model: {pretrained: false, width: 0.25, stages: 4, size: 32}
    training: {epochs: 14, decay: 0.91}
    data.crop: 0.5
  - model: {frozen: true, size: 128}
    training: {epochs: 30, decay: 0.91}
    data.crop: 0.5
folds: 5
seeds: 3
private: true
notebooks:
  - 01_data_stats
  - 02_agreement_curriculum
  - 03_controls
  - 06_pathologist_kappa
  - 09_verdict
  - 10_hard_cases
