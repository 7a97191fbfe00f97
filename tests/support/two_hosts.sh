#!/bin/sh
# Makes two "hosts", ada and grace, which have their own names and are joined by a virtual cable.
#   two_hosts.sh start COMMAND...   runs COMMAND on ada
#   two_hosts.sh -x grace COMMAND   is how MPICH calls ssh, and runs COMMAND on grace
# All of it lies in new namespaces, which end with the command. So the machine's own network never changes.
set -eu
PATH=$PATH:/usr/sbin
mode=$1
shift

case $mode in
start)
    exec unshare --map-root-user --net --uts --pid --fork --kill-child --mount-proc "$0" connect "$@"
    ;;
connect)
    mount -t sysfs none /sys  # where MPI looks for network interfaces
    mount -t tmpfs none /run
    printf '127.0.0.1 localhost\n10.9.0.1 ada\n10.9.0.2 grace\n' >/run/hosts
    mount --bind /run/hosts /etc/hosts
    hostname ada
    ip netns add grace
    ip link add cable type veth peer name cable netns grace
    ip address add 10.9.0.1/24 dev cable
    ip -netns grace address add 10.9.0.2/24 dev cable
    for interface in lo cable; do
        ip link set $interface up
        ip -netns grace link set $interface up
    done
    exec "$@"
    ;;
-x)
    host=$1
    shift
    exec ip netns exec "$host" unshare --uts --ipc sh -c "hostname $host && exec $*"
    ;;
esac
