# shellcheck shell=bash
# Sourced with the checkout's path. Sets root and python: the active environment's if it has Oarlock, else ./run's.
root=$(cd -P "$1" && pwd)
if ! command -v oarlock >/dev/null; then
    PATH=$("$root/run" printenv PATH)
fi
# shellcheck disable=SC2034  # for the script that sources this one
python=$(command -v python)
