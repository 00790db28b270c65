# Your account, partitions and GPU type go in config/cluster.yaml.
executor: slurm
jobs: 32 # queued or running at once
local-cores: 2
retries: 2 # each with more memory and time; training resumes
rerun-incomplete: true
keep-going: true
latency-wait: 60
scheduler: greedy
# sacct never reports some cancelled jobs, and a cluster without accounting has no sacct.
slurm-status-command: squeue
slurm-init-seconds-before-status-checks: 5
seconds-between-status-checks: 5
