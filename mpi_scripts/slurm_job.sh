#!/usr/bin/env bash
# The body of every Slurm job: trains in RUN_DIR, saves when Slurm warns of the time limit, and requeues.
# A requeued job keeps its id, so it finds its folder again. LAUNCHER replaces mpirun, as in
# LAUNCHER="srun --kill-on-bad-exit --mpi=pmix" for Open MPI 5, or --mpi=pmi2 for MPICH.
set -euo pipefail
# shellcheck source=mpi_scripts/environment.sh
. "$(dirname "$0")/environment.sh" "$(dirname "$0")/.."
run_dir=${RUN_DIR:-runs/slurm/$SLURM_JOB_ID}
for setting in "$@"; do
    [[ $setting != run_dir=* ]] || run_dir=${setting#run_dir=}
done
run_dir+=${RUN_SUBFOLDER:+/$RUN_SUBFOLDER}
read -ra launcher <<<"${LAUNCHER:-mpirun -n $SLURM_NTASKS}"

"${launcher[@]}" "$python" "$root/train.py" "$@" "run_dir=$run_dir" resume=true &
job=$!
cancelled=false
# USR1 is the one signal that every launcher passes on, and bash runs a trap at once only during a wait.
trap 'kill -USR1 "$job" || true' USR1
trap 'cancelled=true; kill -USR1 "$job" || true' TERM
while kill -0 "$job" 2>/dev/null; do
    wait "$job" || true
done
wait "$job"

# After a TERM it is for Slurm to decide: it requeues a pre-empted job, and not a cancelled one.
if ! $cancelled && grep -qs '^  "status": "stopped"' "$run_dir/run.json" "$run_dir/sweep.json"; then
    scontrol requeue "$SLURM_JOB_ID"
fi
