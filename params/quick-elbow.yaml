# Zhou et al.'s comparison on simulated radiographs, at half the size of their Table 1.
data: {recipe: simulated-elbow, sample: 932}
model: {name: resnet18, width: 0.25, size: 32}
training: {epochs: 10, batch_size: 32, augment: radiograph}
seeds: 2
private: false
notebooks: [01_data_stats, 05_vog_elbow, 09_verdict]
vog: {classes: [normal, ulnar, radial, humeral]}
