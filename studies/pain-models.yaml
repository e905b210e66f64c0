# Mejía de Miguel (2024): three models, trained centrally on UNBC-McMaster.
#   fedward study studies/pain-models.yaml --data unbc=DIR --out runs/pain-models
title: Pain detection, three models
task: pain
folds: 5
arms: [central]
settings: {model: cnn, optimizer: sgd, lr: 0.01, local_epochs: 10, rounds: 6, patience: 2, weighting: equal}
variants:
  cnn: {}
  resnet50: {model: resnet50, backbone_lr_factor: 1}
  convnext: {model: convnext, backbone_lr_factor: 1}
quick:
  synthetic: {names: [unbc], patients: 10}
  folds: 2
  settings: {model: cnn, image_size: 32, lr: 0.001, rounds: 4, local_epochs: 2, weighting: equal}
  variants:
    cnn: {}
    resnet50: {model: resnet50, backbone: test_resnet, pretrained: false}
    convnext: {model: convnext, backbone: test_convnext, pretrained: false}
