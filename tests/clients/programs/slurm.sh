#!/bin/sh
# Start this as root in a network namespace of its own. It runs a Slurm of one node there, with its
# files in the working directory, and then its arguments.
set -eu

# Slurm resolves no name on a host that has only loopback.
ip link add wire up type veth peer name other
ip address add 192.0.2.1/24 dev wire
ip link set other up

export SLURM_CONF="$PWD/slurm.conf"
mkdir -p state spool
cat >slurm.conf <<END
ClusterName=test
SlurmctldHost=$(hostname -s)(127.0.0.1)
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0
StateSaveLocation=$PWD/state
SlurmdSpoolDir=$PWD/spool
SlurmctldPidFile=$PWD/slurmctld.pid
SlurmdPidFile=$PWD/slurmd.pid
NodeName=node NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes=node Default=YES
END
slurmctld -D >slurmctld.log 2>&1 &
controller=$!
slurmd -D -N node >slurmd.log 2>&1 &
trap "kill $controller $!; wait" EXIT
until sinfo --noheader --format %t 2>/dev/null | grep -qx idle; do sleep 0.2; done
"$@"
