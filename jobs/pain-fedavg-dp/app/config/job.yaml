# What to learn.
task: pain
# How the server combines updates.
strategy: fedavg
# The network.
model: cnn
# Start the backbone, if the model has one, from ImageNet weights.
pretrained: true
# The most rounds to train; 0 only scores a --start model.
rounds: 10
# Seeds the initial weights, batches and simulated sites' splits.
seed: 0
# Passes over a site's training data in each round.
local_epochs: 3
# Samples in each step; null takes all of them at once.
batch_size: 32
# The sites' optimizer. It restarts in each round.
optimizer: adam
# The sites' learning rate.
lr: 0.005
# Multiplies lr for a pretrained backbone; 0 freezes it.
backbone_lr_factor: 0.1
# How lr changes over the whole run.
schedule: cosine
# The sites' weight decay.
weight_decay: 0.0
# Clips each gradient entry to this size.
clip_value: null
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
validation_fraction: 0.15
# The share of patients scored once, at the end.
test_fraction: 0.15
# Differential privacy; change its keys as privacy.KEY.
privacy: {unit: patient, epsilon: 8.0, noise: null, delta: 1.0e-05, clip: 1.0, sample_rate: 0.5, steps: 5, rows_per_patient: 16, statistics_share: null, validations: 2}
# Names the run at the server; null is the job's name.
run: null
# For each site, an earlier run to compare the test with.
baseline: {}
# What changes when the simulator's sites have no data of their own.
quick: {}
# Another timm model in place of resnet50 or convnext.
backbone: null
# A face's side; null is 112 for cnn, else 224.
image_size: 32
# Weight the loss so that both classes count alike across the federation.
balance: true
# Mirror and shift training faces at random.
augment: true
# A UNBC frame shows pain where its PSPI is higher.
pain_above_pspi: 0.0
# BioVid's classes that count as 0.
biovid_no_pain: [bl1]
# BioVid's classes that count as 1.
biovid_pain: [pa3, pa4]
# The first and last frame used, counted from 1.
biovid_frames: [88, 138]
# Leave out BioVid's 20 subjects who show no expression.
biovid_exclusions: true
