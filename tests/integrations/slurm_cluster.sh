# Starts real Slurm with one node, then waits. It must run in private PID, mount, network and UTS namespaces.
# $1: a folder for its files. $2: the folder that stands in for /usr/local/bin. $3: the folder with our scripts.
set -e
cd "$1"
hostname gpu0
ip link set lo up
ip address add 127.0.0.2 dev lo # or name look-ups fail
echo "127.0.0.1 localhost gpu0" >"$1/hosts"
mount --bind "$1/hosts" /etc/hosts
mount --bind "$2" /usr/local/bin
for folder in /run /etc/slurm /etc/munge /var/lib/munge /var/log; do mount -t tmpfs -o mode=755 private $folder; done
mkdir /run/munge /run/state /run/spool
cp "$3"/* /etc/slurm
cat >/etc/slurm/slurm.conf <<CONF
ClusterName=test
SlurmctldHost=gpu0
SlurmUser=root
StateSaveLocation=/run/state
SlurmdSpoolDir=/run/spool
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SlurmdParameters=config_overrides
Prolog=/etc/slurm/preflight-prolog
HealthCheckProgram=/etc/slurm/preflight-health-check
HealthCheckInterval=$4
NodeName=gpu0 CPUs=2
PartitionName=all Nodes=gpu0 Default=yes State=up
CONF
mungekey --create
munged --force --log-file=/run/munge/log
slurmctld -D >"$1/slurmctld.log" 2>&1 &
slurmd -D >"$1/slurmd.log" 2>&1 &
touch "$1/started"
wait
