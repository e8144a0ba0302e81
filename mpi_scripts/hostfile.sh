#!/usr/bin/env bash
# Trains on hosts that you can ssh to: mpi_scripts/hostfile.sh HOSTFILE RANKS agent=ppo ...
# Every host needs this checkout and the working directory at the same path, on a shared file system.
# HOSTFILE has a line per host: "node1:8" for MPICH, "node1 slots=8" for Open MPI.
# MPIRUN_OPTIONS are passed on, such as "-iface eth1".
set -euo pipefail
if [ $# -lt 2 ] || [ ! -f "$1" ]; then
    echo "usage: $0 HOSTFILE RANKS [KEY=VALUE...]" >&2
    exit 2
fi
# shellcheck source=mpi_scripts/environment.sh
. "$(dirname "$0")/environment.sh" "$(dirname "$0")/.."
read -ra options <<<"${MPIRUN_OPTIONS:-}"
set_launcher mpirun "${options[@]}" -hostfile "$1" -n "$2"
exec "${launcher[@]}" "$python" "$root/train.py" "${@:3}"
