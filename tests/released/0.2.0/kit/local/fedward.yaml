# This site's own settings. No job can change them. Check them with: fedward site check .

# Where the data is, for each task that you take part in: a folder or a manifest, or `path` with options.
data:
#  polyp: /data/colonoscopy
#  seizure:
#    path: /data/eeg
#    name: epilepsy-ward      # names the privacy ledger; give data sets of the same patients the same name
#    mains_hz: 50
#    same_person: [[p017, p203]]
#  pain:
#    path: /data/faces
#    withdrawn: [p004]

# What may leave. With no unit, jobs may run without differential privacy.
policy:
#  unit: patient              # jobs must protect this unit or a larger one: record, patient or site
#  epsilon: 8                 # the budget of each data set, over all jobs, for ever
#  delta: 1.0e-5
#  tasks: [polyp, seizure]    # all, if not given
#  min_patients: 3            # the fewest patients that a count, a score or an update may cover

# cache: /scratch/fedward     # decoded patient data; by default fedward/cache in this kit
# threads: 8                  # by default all cores
# device: cuda:0              # by default a GPU, if there is one

