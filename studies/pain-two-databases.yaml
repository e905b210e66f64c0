# Mejía de Miguel (2024): UNBC-McMaster and BioVid as two sites, scored on each.
#   fedward study studies/pain-two-databases.yaml --data unbc=DIR --data biovid=DIR --out runs/pain-both
title: Pain detection across two databases
task: pain
folds: 5
partition: source
settings: {model: cnn, optimizer: sgd, lr: 0.01, local_epochs: 10, rounds: 6, patience: 2, weighting: equal}
quick:
  synthetic: {names: [unbc, biovid], patients: 10}
  folds: 2
  settings: {model: cnn, image_size: 32, lr: 0.001, rounds: 4, local_epochs: 2, weighting: equal}
