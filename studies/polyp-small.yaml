# Every arm and strategy at its defaults, on real images, at a size for two cores.
#   fedward study studies/polyp-small.yaml --data kvasir=DIR --data clinicdb=DIR --out runs/polyp-small
title: Polyp segmentation on two cores
task: polyp
data_fraction: 0.35
validation_fraction: 0.15
test_fraction: 0.35
strategies: [fedavg, fedprox, fedadam, fedadagrad, fedyogi]
partition: source
sites: [2, 4]
settings: {image_size: 128, flips: false, rounds: 8}
quick:
  synthetic: {patients: 10}
  data_fraction: 1
  strategies: [fedavg, fedyogi]
  settings: {model: unet, image_size: 32, distort: false, flips: false, rounds: 4, local_epochs: 2, lr: 0.003}
