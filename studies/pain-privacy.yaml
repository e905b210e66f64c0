# Mejía de Miguel (2024): each site's update clipped and noised, by a fixed amount or to a budget.
#   fedward study studies/pain-privacy.yaml --data unbc=DIR --out runs/pain-privacy
# That study's σ is absolute. Ours is a multiple of the sensitivity, which is twice the clip.
title: Pain detection under differential privacy
task: pain
folds: 5
arms: [central, federated]
partition: patients
sites: [5]
settings: {model: cnn, optimizer: sgd, lr: 0.01, local_epochs: 10, rounds: 6, patience: 2, weighting: equal}
privacy:
  none: {}
  σ 0.01: {unit: site, clip: 1, noise: 0.005}
  σ 0.5: {unit: site, clip: 1, noise: 0.25}
  σ 1: {unit: site, clip: 1, noise: 0.5}
  σ 2: {unit: site, clip: 1, noise: 1}
  budget 1: {unit: site, clip: 1, epsilon: 1}
  budget 0.5: {unit: site, clip: 0.5, epsilon: 0.5}
quick:
  synthetic: {names: [unbc], patients: 10}
  sites: [2]
  folds: 2
  settings: {model: cnn, image_size: 32, lr: 0.001, rounds: 12, local_epochs: 2, weighting: equal}
  privacy:
    none: {}
    σ 0.01: {unit: site, clip: 1, noise: 0.005}
    budget 1: {unit: site, clip: 1, epsilon: 1}
