# shellcheck shell=bash
# Sourced with the checkout's path. Sets root and python: the active environment's if it has Oarlock, else ./run's.
root=$(cd -P "$1" && pwd)
if ! command -v oarlock >/dev/null; then
    PATH=$("$root/run" printenv PATH)
fi
# shellcheck disable=SC2034  # for the script that sources this one
python=$(command -v python)

# Sets the array launcher to the given command, in a form whose process passes SIGUSR1 on to the ranks.
set_launcher() {
    local program
    launcher=("$@")
    program=$(command -v "$1") || return 0
    # Intel's mpirun is a script that dies of the signal, and its child mpiexec.hydra forwards it. The script still
    # runs, since it prepares the environment, but mpiexec.hydra takes over its process instead of being a child.
    if grep -qsI I_MPI_MPIRUN "$program"; then
        # shellcheck disable=SC2016,SC2034  # for the inner shell to expand, and for the caller to run
        launcher=(bash -c 'mpiexec.hydra() { exec mpiexec.hydra "$@"; }; . "$0"' "$program" "${@:2}")
    fi
}
