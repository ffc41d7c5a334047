# Zhou et al.'s comparison on open radiographs, sized for a CPU. `easyfirst tune fracatlas` chooses
# the baseline. Published in outputs/fracatlas.
data:
  recipe: fracatlas        # downloads 338 MB, unless `source` names a local copy
  sample: 1200             # normal images, as many as the paper has
model: {name: resnet18.a1_in1k, pretrained: true, stages: 3, size: 96}
training:
  epochs: 8
  decay: 0.8
  augment: radiograph
tune:                      # none is frozen, as VoG needs gradients on the pixels
  - {}
  - {model.size: 64, data.crop: 1, training.learning_rate: 2e-3}
  - {model.size: 80, model.stages: 2, training.learning_rate: 2e-3}
  - model: {pretrained: false, width: 0.25, stages: 4, size: 64}
    training: {epochs: 15, decay: 0.91}
folds: 5
seeds: 3
private: true
vog: {subtype_controls: false}
notebooks: [01_data_stats, 05_vog_elbow, 09_verdict]
note: >-
  The candidates for the baseline came from trials on these images, in which test results were seen.
  A whole run of this study had been seen too, in which VoG was inconclusive. The baseline, folds,
  seeds and methods are the same as in that run. The baseline was tuned in bfloat16, and the only
  change since is that it trains in float32.
