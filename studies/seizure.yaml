# Espinal Hernández (2024): seizure prediction under a split that leaks and one by patient, with that study's settings.
#   fedward study studies/seizure.yaml --data eeg=DIR --out runs/seizure
title: Seizure prediction, five strategies and two splits
task: seizure
validation_fraction: 0.15
test_fraction: 0.15
arms: [central, federated]
strategies: [fedavg, fedprox, fedadam, fedadagrad, fedyogi]
partition: [patients, stratified]
sites: [2, 4, 8, 16]
settings: {rounds: 500, local_epochs: 10, lr: 0.01, compress: false}
where:
  central: {rounds: 300}
  stratified fedprox: {mu: 10}
  stratified fedadam: {tau: 1, server_lr: 10}
  stratified fedadagrad: {tau: 0.1, server_lr: 0.1}
  stratified fedyogi: {tau: 0.0001, server_lr: 0.01}
  patients fedprox: {mu: 0.01}
  patients fedadam: {tau: 0.1, server_lr: 1}
  patients fedadagrad: {tau: 10, server_lr: 0.01}
  patients fedyogi: {tau: 10, server_lr: 0.01}
quick:
  synthetic: {names: [eeg], patients: 24}
  test_fraction: 0.3
  sites: [2, 4]
  settings: {rounds: 8, local_epochs: 5}
  where: {}
