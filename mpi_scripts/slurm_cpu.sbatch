#!/usr/bin/env bash
# From the checkout's root: sbatch [--ntasks=32 --time=...] mpi_scripts/slurm_cpu.sbatch agent=ppo env.count=32
#SBATCH --job-name=oarlock
#SBATCH --ntasks=8
#SBATCH --cpus-per-task=1
#SBATCH --mem-per-cpu=2G
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
exec mpi_scripts/slurm_job.sh device=cpu "$@"
