# Zhou et al.'s setting, for a table of your own: their radiographs are private. It needs a GPU.
data:
  table: ../data/elbow/labels.csv
  images: ../data/elbow/images
  obtain: >-
    Give a table with the columns image and subtype (normal, ulnar, radial, humeral and any
    others) and a folder of radiographs, or point to them with --set data.table=... --set data.images=...
  image: image
  label: subtype
  normal: normal           # every other subtype is merged for the binary task
  positive: fracture
  test: 0.25
  validation: 0
  group: null              # one radiograph a patient. If yours have several, name their column
  # split: split
  # difficulty: score      # a radiologist's scores: a column, or {normal: 10, ulnar: 40, ...}
model:                     # torchvision's VGG16, with its two dropouts and ImageNet's mean and SD
  name: vgg16.tv_in1k
  pretrained: true
  size: 224
  arguments:
    drop_rate: 0.5
    pretrained_cfg_overlay: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
training: {epochs: 30, batch_size: 64, learning_rate: 1e-4, decay: 1, weight_decay: 0, augment: radiograph}
seeds: 5
notebooks: [01_data_stats, 05_vog_elbow, 09_verdict]
vog:
  classes: [normal, ulnar, radial, humeral]
  parts: 4                 # as the paper cuts its 400 normal test images, against 73 fractures
  # At 30 epochs the checkpoints are 26, 28 and 30, and the order is uniform after epoch 16.
