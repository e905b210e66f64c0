# What a leaking split does, on synthetic EEG whose classes differ mostly by each patient's own signature.
#   fedward study studies/seizure-leakage.yaml --out runs/leakage
title: A split that leaks, against one by patient
task: seizure
synthetic: {names: [eeg], patients: 40, signature: true}
folds: 5
arms: [central, federated]
partition: [patients, stratified]
sites: [4]
settings: {rounds: 20}
quick:
  synthetic: {names: [eeg], patients: 16, signature: true}
  folds: 2
  settings: {rounds: 10}
