# A linear head on a frozen encoder, to stand beside the fracatlas study on the same folds.
# `easyfirst tune fracatlas-frozen` chooses it. Published in outputs/fracatlas-frozen.
data: {recipe: fracatlas, sample: 1200}
model: {name: resnet18.a1_in1k, pretrained: true, frozen: true, size: 224}
training: {epochs: 30, augment: histology}  # a head is not augmented
tune:
  - {}
  - {training.learning_rate: 3e-4}
  - {training.learning_rate: 3e-3, training.weight_decay: 1e-2}
  - {model.stages: 3, training.learning_rate: 3e-3}
folds: 5
seeds: 3
private: true
notebooks: [09_verdict]
note: >-
  A whole run of this study had been seen, with the same candidates, folds and seeds. So had the
  fine-tuned network's test results on these images.
