#!/usr/bin/env bash
# One process for each GPU. Submit it from an environment that has boid_jax[cuda]:
#   sbatch --nodes=2 launch/slurm.sh --config=configs/arxiv.py --workdir=/shared/runs/a
# Slurm sends SIGTERM two minutes before the time limit. The run saves; submit it again to resume.
# To stop it early with a save, use `scancel --signal=TERM JOB`. A plain scancel signals srun as
# well, and srun then kills its tasks at once.
#SBATCH --job-name=boid_jax
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --signal=TERM@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

# In Slurm 22.05 to 23.11, srun does not inherit the number of CPUs from sbatch.
exec srun --kill-on-bad-exit=1 --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" \
  "${PYTHON:-python}" -m boid_jax.main --distributed "$@"
