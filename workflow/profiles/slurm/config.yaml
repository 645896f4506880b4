# Account, partition, GPU model and constraint go under `slurm:` in the study's config.
executor: slurm
keep-going: true
rerun-incomplete: true
latency-wait: 60

# However many cells a study has, the queue holds this many, submitted at this rate.
jobs: 32
max-jobs-per-timespan: 30/1m

# Needs no accounting database, without which sacct never reports a failed job.
slurm-status-command: squeue
slurm-init-seconds-before-status-checks: 10
seconds-between-status-checks: 10
