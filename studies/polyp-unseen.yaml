# The default job, shortened, trained at one hospital's two sites and scored at another hospital, with three seeds.
#   fedward study studies/polyp-unseen.yaml --data seen=DIR --data unseen=DIR --out runs/polyp-unseen
title: Polyp segmentation at an unseen hospital
task: polyp
external: [unseen]
validation_fraction: 0.04
test_fraction: 0
arms: [federated]
sites: [2]
seeds: [0, 1, 2]
settings: {rounds: 4}
quick:
  synthetic: {names: [seen, unseen], patients: 8}
  settings: {model: unet, image_size: 32, distort: false, rounds: 4, local_epochs: 2, lr: 0.003}
