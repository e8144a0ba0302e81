#!/usr/bin/env bash
# From the checkout's root, with the cuda extra installed: sbatch mpi_scripts/slurm_gpu.sbatch agent=sac
# Each rank takes one of its node's GPUs. More tasks than GPUs share them.
#SBATCH --job-name=oarlock
#SBATCH --nodes=1
#SBATCH --ntasks=2
#SBATCH --gpus-per-node=2
#SBATCH --cpus-per-task=4
#SBATCH --mem-per-cpu=4G
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
exec mpi_scripts/slurm_job.sh device=gpu "$@"
