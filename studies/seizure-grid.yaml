# The grids behind seizure.yaml's server settings. It takes the same --data.
title: Seizure prediction, the strategies' grids
task: seizure
validation_fraction: 0.15
test_fraction: 0.15
arms: [federated]
strategies: [fedavg, fedprox, fedadam, fedadagrad, fedyogi]
partition: [patients, stratified]
sites: [4]
settings: {rounds: 500, local_epochs: 10, compress: false}
grid:
  lr: [0.01, 0.1, 1, 10]
  mu: [0.001, 0.01, 0.1, 1, 10]
  tau: [0.0001, 0.001, 0.01, 0.1, 1, 10]
  server_lr: [0.01, 0.1, 1, 10]
search: prune
search_by: loss
quick:
  synthetic: {names: [eeg], patients: 24}
  test_fraction: 0.3
  partition: patients
  strategies: [fedavg, fedprox, fedadam]
  settings: {rounds: 16, local_epochs: 3}
  grid: {lr: [0.01, 1], mu: [0.01, 1], tau: [0.0001, 0.01, 1], server_lr: [0.01, 1]}
