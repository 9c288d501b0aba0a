#!/bin/sh
# Runs a command beside two hosts, 10.77.0.1 and 10.77.0.2, which are network namespaces on one bridge.
# Start it under `unshare --map-root-user --net --mount --pid --fork --kill-child`, which keeps all of it private.
set -eu

# As ssh: options, the host, and a line for its shell. Each host has a name, processes and shared memory of its own.
if [ -n "${TWO_HOSTS:-}" ]; then
    while [ "${1#-}" != "$1" ]; do shift; done
    host=host${1##*.}
    shift
    exec nsenter --net="/run/netns/$host" unshare --uts --ipc --mount \
        sh -c "hostname $host; mount -t tmpfs tmpfs /dev/shm; $*"
fi

mount -t tmpfs tmpfs /run
ip link set lo up
ip link add bridge0 up type bridge
ip address add 10.77.0.254/24 dev bridge0
for n in 1 2; do
    ip netns add host$n
    ip link add port$n type veth peer name eth0 netns host$n
    ip link set port$n master bridge0 up
    ip -n host$n address add 10.77.0.$n/24 dev eth0
    ip -n host$n link set eth0 up
    ip -n host$n link set lo up
done
TWO_HOSTS=1 HYDRA_LAUNCHER_EXEC=$0 "$@"
ip -json -statistics link show port2
