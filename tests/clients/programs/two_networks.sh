#!/bin/sh
# Start this in a network namespace of its own. It gives that one 192.0.2.1, joins it to a second
# with 192.0.2.2 by a link named "wire", and runs its arguments.
# With --enter HOST COMMAND it stands in for ssh, and runs the command in the second one.
set -eu

if [ "$1" = --enter ]; then
    shift 2
    exec nsenter --net --uts --target "$SECOND" env -i PATH="$PATH" HOME="$HOME" TMPDIR="$TMPDIR" sh -c "$*"
fi

unshare --net --uts sh -c 'hostname second; touch ready; exec sleep 600' &
export SECOND=$!
trap 'kill $SECOND' EXIT
until [ -e ready ]; do sleep 0.05; done

ip link add wire type veth peer name wire netns "$SECOND"
ip address add 192.0.2.1/24 dev wire
ip link set wire up
nsenter --net --target "$SECOND" sh -ec 'ip address add 192.0.2.2/24 dev wire; ip link set wire up; ip link set lo up'
# The kernel reports a carrier up to a second late, and libfabric skips an interface that has none.
for owner in $$ "$SECOND"; do
    until nsenter --net --target "$owner" ip link show wire | grep -q "state UP"; do sleep 0.05; done
done
"$@"
