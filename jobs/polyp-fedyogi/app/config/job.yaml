# What to learn.
task: polyp
# How the server combines updates.
strategy: fedyogi
# The network.
model: dino
# Start the backbone, if the model has one, from ImageNet weights.
pretrained: true
# The most rounds to train; 0 only scores a --start model.
rounds: 24
# Seeds the initial weights, batches and simulated sites' splits.
seed: 0
# Passes over a site's training data in each round.
local_epochs: 1
# Samples in each step; null takes all of them at once.
batch_size: 8
# The sites' optimizer. It restarts in each round.
optimizer: adam
# The sites' learning rate.
lr: 0.001
# Multiplies lr for a pretrained backbone; 0 freezes it.
backbone_lr_factor: 0.1
# How lr changes over the whole run.
schedule: cosine
# The sites' weight decay.
weight_decay: 0.0
# Clips each gradient entry to this size.
clip_value: 0.5
# For training. auto is mixed precision where the hardware has it.
precision: auto
# FedProx's pull towards the global model.
mu: 0.01
# The adaptive strategies' step; null follows tau.
server_lr: null
# The adaptive strategies' floor under the denominator.
tau: 0.01
# Server momentum; null is 0.9, 0.3 for polyps, and 0 for FedAdagrad.
beta1: null
# Decay of FedAdam's and FedYogi's second moment.
beta2: 0.99
# A site's weight in the mean: its training samples, or the same for all.
weighting: samples
# FedBN: each site keeps its own normalisation layers.
local_norm: false
# The sites that take part; null is all.
sites: null
# The share of sites that train in each round.
site_fraction: 1.0
# The fewest sites to go on with; null is all that connect, then a majority.
quorum: null
# Seconds that a site has for a round or for the test.
deadline: 7200.0
# Seconds that a site has to prepare its data.
prepare_deadline: 86400.0
# Stop after this many rounds without a better validation.
patience: null
# The share of patients that pick the best round.
validation_fraction: 0.1
# The share of patients scored once, at the end.
test_fraction: 0.15
# Differential privacy; change its keys as privacy.KEY.
privacy: null
# Names the run at the server; null is the job's name.
run: null
# For each site, an earlier run to compare the test with.
baseline: {}
# What changes when the simulator's sites have no data of their own.
quick: {model: unet, image_size: 64, rounds: 6, local_epochs: 3, lr: 0.003, distort: false}
# A timm model; null is the model's own: DINOv2-Small, ConvNeXt-Tiny or Res2Net-101.
backbone: null
# The decoder's channels, in dino and convnext.
decoder_width: 64
# The side to which images are resized.
image_size: 288
# Multiples of image_size to train at.
scales: [0.75]
# Take a step at every scale for each batch, not at a random one.
every_scale: false
# Flip and turn training images at random.
augment: true
# With augment: also zoom, tilt, shift and recolour them.
distort: true
# After training, average each prediction over four mirror images.
flips: true
