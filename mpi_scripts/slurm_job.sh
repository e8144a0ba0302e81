#!/usr/bin/env bash
# The body of every Slurm job: trains in RUN_DIR, saves when Slurm warns of the time limit, and requeues.
# `scancel --batch --signal=USR2 JOB` makes it save and end for good.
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
read -ra words <<<"${LAUNCHER:-mpirun -n $SLURM_NTASKS}"
set_launcher "${words[@]}"

if [ "${SLURM_CPUS_PER_TASK:-1}" -gt 1 ]; then
    # Open MPI would bind each rank to one core. Unbound ranks share the job's cores, and size their threads to suit.
    # Version 5 refuses this together with options that give ranks their cores, so those are left to do it.
    placing="${words[*]} ${OMPI_MCA_rmaps_base_mapping_policy:-} ${PRTE_MCA_rmaps_default_mapping_policy:-}"
    if ! grep -qiE 'pe=|pe-list|cpus-per-(proc|rank)|cpu-(set|list)|rankfile' <<<"$placing"; then
        export OMPI_MCA_hwloc_base_binding_policy=${OMPI_MCA_hwloc_base_binding_policy:-none}     # version 4
        export PRTE_MCA_hwloc_default_binding_policy=${PRTE_MCA_hwloc_default_binding_policy:-none} # version 5
    fi
    # Slurm 22.05's srun does not inherit --cpus-per-task. An mpirun must not get this variable: it starts one helper
    # per node with srun, and all of the node's ranks would be held to that helper's cores.
    if [ "${words[0]##*/}" = srun ]; then
        export SRUN_CPUS_PER_TASK=${SRUN_CPUS_PER_TASK:-$SLURM_CPUS_PER_TASK}
    fi
fi

"${launcher[@]}" "$python" "$root/train.py" "$@" "run_dir=$run_dir" resume=true &
job=$!
requeue=true
# The launcher is always sent USR1, the one signal that all of them pass on and survive.
trap 'kill -USR1 "$job" || true' USR1
trap 'requeue=false; kill -USR1 "$job" || true' USR2
# A TERM may not save: Slurm sends it to the launcher too, and Open MPI then kills its ranks. The trap keeps the job
# alive for ranks that survive. Requeueing is left to Slurm, which does so for a pre-empted job and not a cancelled one.
trap 'requeue=false; kill -USR1 "$job" || true' TERM
# Bash runs a trap at once only during a wait, which the signal cuts short.
while kill -0 "$job" 2>/dev/null; do
    wait "$job" || true
done
wait "$job"

if $requeue && grep -qs '^  "status": "stopped"' "$run_dir/run.json" "$run_dir/sweep.json"; then
    if [ -n "${SLURM_ARRAY_TASK_ID:-}" ]; then
        # One task's job id is also the array's, which would requeue them all.
        scontrol requeue "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID"
    else
        scontrol requeue "$SLURM_JOB_ID"
    fi
fi
