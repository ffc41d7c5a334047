# What `make study` runs: about three minutes on two cores, with nothing to download.
# Five folds test every nodule, so that the intervals are narrow enough to say something.
data: {recipe: lidc}
model: {name: resnet18, width: 0.25, size: 32}
training: {epochs: 4, batch_size: 32, augment: histology}  # an outline has no up or down
folds: 5
seeds: 2
private: false
notebooks: [01_data_stats, 09_verdict]
note: >-
  This is a first look, with a small network that was not tuned. The images are outlines, in which
  size nearly decides the class.
