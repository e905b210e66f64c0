# Mejía de Miguel (2024): central, local and federated training within one database, down to one patient to a site.
#   fedward study studies/pain.yaml --data unbc=DIR --out runs/pain
# For BioVid that study has 4 and 6 sites.
title: Pain detection in one database
task: pain
folds: 5
partition: [patients, one_patient]
sites: [4, 5]
settings: {model: cnn, optimizer: sgd, lr: 0.01, local_epochs: 10, rounds: 6, patience: 2, weighting: equal}
quick:
  synthetic: {names: [unbc], patients: 10}
  sites: [2]
  folds: 2
  settings: {model: cnn, image_size: 32, lr: 0.001, rounds: 4, local_epochs: 2, weighting: equal}
