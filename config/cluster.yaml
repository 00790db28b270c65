# Your site. Nothing here changes a result or makes a job run again. null leaves it to SLURM.
account: null
partition: null
gpu_partition: null # for jobs that ask for a GPU, if it is not `partition`
gpu_type: null # such as a100 or a100-80gb
gpus: true # false on a cluster without any
