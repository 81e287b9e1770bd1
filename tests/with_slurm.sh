#!/bin/bash
# Runs a command with a temporary one-node SLURM cluster. As root, on Debian:
#
#   apt-get install slurmctld slurmd slurm-client munge iproute2
#   tests/with_slurm.sh pytest -m slurm
#
# The cluster runs in its own namespaces: its only network is loopback, and its daemons exit with the command.
set -euo pipefail
if [ $$ != 1 ]; then
    exec unshare --net --uts --pid --mount-proc --kill-child bash "$0" "$@"
fi
hostname localhost
ip link set lo up
ip address add 127.0.0.2/8 dev lo # with 127.0.0.1 alone, glibc finds no IPv4 for SLURM

state=$(mktemp -d)
trap 'rm -rf "$state"' EXIT
export SLURM_CONF=$state/slurm.conf
cat >"$SLURM_CONF" <<END
ClusterName=attnrl
SlurmctldHost=localhost(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket=$state/munge.socket,cred_expire=10
SlurmUser=root
StateSaveLocation=$state
SlurmdSpoolDir=$state/spool
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/slurmd.pid
SlurmctldLogFile=$state/slurmctld.log
SlurmdLogFile=$state/slurmd.log
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SchedulerParameters=sched_interval=2
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=8 RealMemory=16384
PartitionName=main Nodes=ALL Default=YES
END

mungekey --create --keyfile "$state/munge.key"
munged --force --key-file "$state/munge.key" --socket "$state/munge.socket" --pid-file "$state/munge.pid" \
    --log-file "$state/munge.log" --seed-file "$state/munge.seed"
slurmctld
slurmd
for _ in $(seq 60); do
    if [ "$(sinfo --noheader --format %T)" = idle ]; then
        "$@"
        exit
    fi
    sleep 1
done
cat "$state"/slurm*.log >&2
exit 1
