# This site's own settings. No job can change them. Check them with: fedward site check .

# Where the data is, for each task that you take part in: a folder or a manifest, or `path` with options.
data:
{{ sections.get("data", "") }}#  polyp: /data/colonoscopy
#  seizure:
#    path: /data/eeg
#    name: epilepsy-ward      # names the privacy ledger; give data sets of the same patients the same name
#    mains_hz: 50
#    same_person: [[p017, p203]]
#  pain:
#    path: /data/faces
#    withdrawn: [p004]        # for any task; or list them in withdrawn.txt in the data's folder

# What may leave. This site declines every job until the policy has a budget, or else allow_without_privacy.
# To use a line, delete its # and keep the spaces.
policy:
{{ sections.get("policy", "") }}# Either a budget, which requires differential privacy of every job:
#  unit: patient              # jobs must protect this unit or a larger one: record, patient or site
#  epsilon: 8                 # the budget of each data set, over all jobs, for ever
#  delta: 1.0e-5
# Or no budget. Weights that leave can then reveal patients' data, and a later budget cannot undo that:
#  allow_without_privacy: true
# With either:
#  tasks: [polyp, seizure]    # all, if not given
#  min_patients: 3            # the fewest patients that a count, a score or an update may cover

#cache: /scratch/fedward      # decoded patient data; by default fedward/cache in this kit
#threads: 8                   # by default all cores
#device: cuda:0               # by default a GPU, if there is one
{{ others }}
