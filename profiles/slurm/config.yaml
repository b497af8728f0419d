# snakemake --profile profiles/slurm
# Each rule declares its memory, time and GPU. With `device: cpu`, none asks for a GPU.
executor: slurm
jobs: 16
# A job that was pre-empted or ran out of time goes on from its checkpoint.
retries: 3
latency-wait: 60
# default-resources:
#   slurm_account: my-account
#   slurm_partition: gpu
# set-resources:
#   rl:
#     runtime: 1440  # minutes
