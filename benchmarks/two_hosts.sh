#!/usr/bin/env bash
# Trains across two hosts that are network namespaces joined by a veth pair, over TCP, and compares the weights
# with those from one host, and with shards with those from one rank.
# It needs root and iproute2: sudo ./run benchmarks/two_hosts.sh [speed]
# With "speed", it also times jobs across the hosts, beside what oarlock advise estimates for Ethernet.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'ip netns del "oar$$-1"; ip netns del "oar$$-2"; rm -r "$work"' EXIT
cd "$work"

ip netns add "oar$$-1"
ip netns add "oar$$-2"
ip link add wire netns "oar$$-1" type veth peer name wire netns "oar$$-2"
for host in 1 2; do
    ip -n "oar$$-$host" address add "192.0.2.$host/24" dev wire
    ip -n "oar$$-$host" link set lo up
    ip -n "oar$$-$host" link set wire up
    echo "192.0.2.$host:1" >>hosts
    echo "192.0.2.$host:$host" >>uneven
done
sleep 2 # a new link takes a moment to carry traffic
# Stands in for ssh. Each host gets its own name and its own shared memory.
cat >enter <<END
#!/usr/bin/env bash
while [[ \$1 == -* ]]; do shift; done
exec ip netns exec "oar$$-\${1##*.}" unshare --uts --ipc --mount \
    sh -c "hostname host\${1##*.} && mount -t tmpfs none /dev/shm && \${*:2}"
END
chmod +x enter

settings=(agent=ppo total_steps=20480 eval.episodes=0 threads=1)
export MPIR_CVAR_CH4_NETMOD=ofi FI_PROVIDER=tcp FI_TCP_IFACE=wire MPIRUN_OPTIONS="-launcher ssh -launcher-exec $work/enter -iface wire"
./enter 192.0.2.1 "$root/mpi_scripts/hostfile.sh" hosts 2 "${settings[@]}" run_dir=apart
echo "Bytes over the wire: $(ip netns exec "oar$$-2" cat /sys/class/net/wire/statistics/tx_bytes)"
./enter 192.0.2.1 "$root/mpi_scripts/hostfile.sh" uneven 3 "${settings[@]}" shards=8 run_dir=sharded
if [ "${1:-}" = speed ]; then
    python "$root/benchmarks/scaling.py" real --ranks 2 --advise="--network=ethernet --ranks-per-node=1" \
        --launcher "./enter 192.0.2.1 mpirun $MPIRUN_OPTIONS -hostfile hosts -n"
fi
unset MPIR_CVAR_CH4_NETMOD FI_PROVIDER FI_TCP_IFACE
mpirun -n 2 python "$root/train.py" "${settings[@]}" run_dir=together >/dev/null
cmp {apart,together}/models/final/weights.safetensors
echo "The weights equal those from one host."
python "$root/train.py" "${settings[@]}" shards=8 run_dir=alone >/dev/null
cmp {sharded,alone}/models/final/weights.safetensors
echo "With shards, the weights from three ranks on two hosts equal those from one rank."
