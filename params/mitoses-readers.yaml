# More images, or more readers an image? Plain training on the mitoses, with about as many readings
# spent in three ways, and with a fifth of them. Published in outputs/mitoses-readers.
data:
  recipe: mitoses          # downloads it, unless `source` names a local copy
  crop: 0.375              # the central 48 px of 128, where the cell is
model: {name: resnet18.a1_in1k, pretrained: true, stages: 2, size: 48}
training: {epochs: 8, decay: 0.8, learning_rate: 2e-3, augment: histology}
folds: 5
seeds: 3
private: true
notebooks: [09_verdict, 11_conditions]
questions: []
conditions:
  - {readers: 1, arms: [vanilla]}
  - {readers: 3, share: 0.33, arms: [vanilla]}
  - {readers: 5, share: 0.2, arms: [vanilla]}
  - {readers: 1, share: 0.2, arms: [vanilla]}
note: >-
  The network and its settings won an earlier tuning on these images, with all five readers, and its
  test results had been seen. They were not tuned for any condition. Trials with a frozen encoder
  had been seen too, on these images and on AMi-Br, from which the external site comes. On AMi-Br,
  one reader on all the slides beat three readers on a third of them.
