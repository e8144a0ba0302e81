#!/usr/bin/env bash
# One job per seed. From the checkout's root: sbatch [--array=0-9] mpi_scripts/slurm_seeds.sbatch agent=ppo
# The runs go to seed_<N> in run_dir, or in runs/slurm/<the array's id>.
#SBATCH --job-name=oarlock
#SBATCH --array=0-4
#SBATCH --ntasks=4
#SBATCH --cpus-per-task=1
#SBATCH --mem-per-cpu=2G
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
export RUN_DIR=${RUN_DIR:-runs/slurm/$SLURM_ARRAY_JOB_ID} RUN_SUBFOLDER=seed_$SLURM_ARRAY_TASK_ID
exec mpi_scripts/slurm_job.sh "$@" "seed=$SLURM_ARRAY_TASK_ID"
