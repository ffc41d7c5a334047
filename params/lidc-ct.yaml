# Both papers' methods, their rivals and a positive control, on CT crops of lung nodules. It is
# sized for a CPU. `easyfirst tune lidc-ct` chooses the baseline. Published in outputs/lidc-ct.
data:
  table: ../data/lidc-ct/labels.csv
  images: ../data/lidc-ct/images
  obtain: "To cut such crops from LIDC-IDRI's DICOM files, use data: {recipe: lidc, source: FOLDER}."
  image: image
  votes: [reader_1, reader_2, reader_3, reader_4]
  slots: true
  label: label
  group: patient
  difficulty: difficulty
  reference: diameter_mm
  positive: malignant
  about: >-
    The images are CT crops of lung nodules, 40 mm across, from LIDC-IDRI (Armato et al. 2011).
    Three or four radiologists rated each for malignancy from 1 to 5, and a 3 counts as unsure. Its
    label is the side of 3 on which their median falls, and nodules with a median of 3 were left
    out.
model: {name: resnet18.a1_in1k, pretrained: false, width: 0.25, size: 32}
training: {epochs: 15, augment: histology}
tune:
  - {}
  - {training.learning_rate: 3e-3, data.crop: 0.75}
  - {model: {pretrained: true, width: 1, stages: 3}, training: {epochs: 8, decay: 0.8}}
  - model: {pretrained: true, width: 1, stages: 2}
    training: {epochs: 8, decay: 0.8, learning_rate: 2e-3}
folds: 5
seeds: 3
private: true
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
pacing: {functions: [quadratic]}
conditions:
  - {wrong_labels: 0, epochs: 3}
  - {wrong_labels: 0.2, epochs: 3}
  - {wrong_labels: 0.4, epochs: 3}
  - {wrong_labels: 0}
  - {wrong_labels: 0.2}
  - {wrong_labels: 0.4}
  - {share: 0.25}
note: >-
  The candidates for the baseline came from trials on these images, in which test results were seen.
  A whole run of both papers' methods had been seen, with the same folds and seeds: the agreement
  curriculum was inconclusive, and VoG made no difference that matters. Shorter trials with 20% and
  40% planted wrong labels had been seen too. At 40%, quadratic pacing and dropping the disputed
  images helped, so those conditions are a positive control, and the pacing is that of the trials.
  Trials of the rivals and of these conditions with cheaper models had also been seen.
