# Espinal Hernández (2024): CaraNet on Kvasir-SEG and CVC-ClinicDB, tested on CVC-ColonDB, with that study's settings.
#   fedward study studies/polyp.yaml --data kvasir=DIR --data clinicdb=DIR --data colondb=DIR --out runs/polyp
title: Polyp segmentation, five strategies
task: polyp
external: [colondb]
validation_fraction: 0.1
test_fraction: 0
arms: [central, federated]
strategies: [fedavg, fedprox, fedadam, fedadagrad, fedyogi]
partition: source
sites: [2, 4, 6, 8]
settings:
  model: caranet
  image_size: 352
  scales: [0.75, 1, 1.25]
  every_scale: true
  distort: false
  flips: false
  rounds: 10
  local_epochs: 2
  lr: 0.0001
  backbone_lr_factor: 1
  weight_decay: 0.0001
  schedule: constant
where:
  central: {rounds: 15, local_epochs: 1, batch_size: 6}
  2: {batch_size: 16}
  4: {batch_size: 8}
  6: {batch_size: 4}
  8: {batch_size: 2}
  fedprox: {mu: 0.001}
  fedadam: {tau: 10, server_lr: 3, beta1: 0.9}
  fedadagrad: {tau: 10, server_lr: 10}
  fedyogi: {tau: 15, server_lr: 5, beta1: 0.9}
quick:
  synthetic: {names: [kvasir, clinicdb, colondb], patients: 8}
  sites: [2, 4]
  settings: {model: unet, image_size: 32, distort: false, flips: false, rounds: 4, local_epochs: 2, lr: 0.003}
  where: {}
