#!/usr/bin/env bash
# Trains on this machine: [RANKS=4] mpi_scripts/local.sh agent=ppo env=CartPole-v1
# Without RANKS there is one rank per core, up to the 8 environments that every config has.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
cores=$(getconf _NPROCESSORS_ONLN)
exec "$root/run" mpirun -n "${RANKS:-$((cores < 8 ? cores : 8))}" python "$root/train.py" "$@"
