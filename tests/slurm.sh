#!/usr/bin/env bash
# Starts a one-node Slurm on loopback, runs the test that needs one, and stops it.
# It needs root, and Debian's packages slurmctld, slurmd, slurm-client and munge.
set -euo pipefail
cd "$(dirname "$0")/.."
cargo test --release --locked --test cli --no-run

home=$(mktemp -d)
chmod 755 "$home"
trap 'kill $(jobs -p) 2>/dev/null; wait; rm -rf "$home"' EXIT
mkdir "$home/state" "$home/spool"
export SLURM_CONF=$home/slurm.conf
cat >"$SLURM_CONF" <<CONF
ClusterName=newkind
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmctldPort=16817
SlurmdPort=16818
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket=$home/munge.socket,cred_expire=5
SlurmUser=root
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/spool
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
NodeName=node NodeHostname=$(hostname -s) NodeAddr=127.0.0.1 CPUs=4
PartitionName=all Nodes=node Default=YES State=UP
CONF
echo CgroupPlugin=cgroup/v1 >"$home/cgroup.conf"

mungekey --create --keyfile="$home/munge.key"
munged --foreground --force --key-file="$home/munge.key" --socket="$home/munge.socket" \
  --pid-file="$home/munge.pid" --seed-file="$home/munge.seed" 2>"$home/munge.log" &
for _ in $(seq 50); do [ -S "$home/munge.socket" ] || sleep 0.1; done
slurmctld -D 2>"$home/slurmctld.log" &
slurmd -D -N node 2>"$home/slurmd.log" &
for _ in $(seq 30); do [ "$(sinfo -h -o %t 2>/dev/null)" = idle ] || sleep 1; done

cargo test --release --locked --test cli -- --ignored slurm || { tail -n 20 "$home"/*.log; exit 1; }
