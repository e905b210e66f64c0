# What to learn.
task: seizure
# How the server combines updates.
strategy: fedavg
# The network.
model: mlp
# Start the backbone, if the model has one, from ImageNet weights.
pretrained: false
# The most rounds to train; 0 only scores a --start model.
rounds: 100
# Seeds the initial weights, batches and simulated sites' splits.
seed: 0
# Passes over a site's training data in each round.
local_epochs: 10
# Samples in each step; null takes all of them at once.
batch_size: null
# The sites' optimizer. It restarts in each round.
optimizer: adam
# The sites' learning rate.
lr: 0.01
# Multiplies lr for a pretrained backbone; 0 freezes it.
backbone_lr_factor: 0.1
# How lr changes over the whole run.
schedule: constant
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
privacy: null
# Names the run at the server; null is the job's name.
run: null
# For each site, an earlier run to compare the test with.
baseline: {}
# What changes when the simulator's sites have no data of their own.
quick: {rounds: 20}
# Class 1 is this long before an onset.
preictal_minutes: 30.0
# Windows this soon after a seizure are left out.
postictal_minutes: 30.0
# Class 0 is at least this far from any seizure.
interictal_margin_minutes: 60.0
# The high-pass filter's cut-off.
highpass_hz: 0.5
# The low-pass filter's cut-off.
lowpass_hz: 70.0
# Take each feature's asinh before z-scoring, to tame heavy tails.
compress: true
# How far back an alarm looks.
alarm_minutes: 5.0
# The share of that time that must score as preictal.
alarm_share: 0.7
# The input columns; null takes them from the sites.
features: null
# Under privacy: a column's public [low, high]. Built in for the 53 features, else ±1000.
feature_bounds: {}
