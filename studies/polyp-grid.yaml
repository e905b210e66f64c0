# The grids behind polyp.yaml's server settings. It takes the same --data.
title: Polyp segmentation, the strategies' grids
task: polyp
external: [colondb]
validation_fraction: 0.1
test_fraction: 0
arms: [federated]
strategies: [fedavg, fedprox, fedadam, fedadagrad, fedyogi]
partition: source
sites: [4]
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
  fedadam: {beta1: 0.9}
  fedyogi: {beta1: 0.9}
grid:
  mu: [0.001, 0.01, 0.1, 1, 10]
  tau: [0.0001, 0.001, 0.01, 0.1, 1, 10, 15]
  server_lr: [0.01, 0.1, 1, 3, 5, 10, 15]
search: prune
quick:
  synthetic: {names: [kvasir, clinicdb, colondb], patients: 8}
  sites: [2]
  strategies: [fedavg, fedprox, fedyogi]
  settings: {model: unet, image_size: 32, distort: false, flips: false, rounds: 4, local_epochs: 2, lr: 0.003}
  where: {}
  grid: {mu: [0.001, 1], tau: [0.01, 1], server_lr: [0.01, 0.1, 1]}
