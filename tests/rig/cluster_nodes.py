"""python cluster_nodes.py FOLDER COUNT: runs FOLDER/N.sh on node N, each with a network and a hostname of its own.

It must be PID 1 of private PID, mount and network namespaces. It prints what the nodes left behind.
"""

import os
import subprocess
import sys
from pathlib import Path

folder, nodes = Path(sys.argv[1]), range(int(sys.argv[2]))
(folder / "hosts").write_text("127.0.0.1 localhost\n" + "".join(f"10.9.0.{n + 1} gpu{n}\n" for n in nodes))
setup = f"""
mount -t tmpfs run /run; mount -t tmpfs shm /dev/shm; mount --bind {folder}/hosts /etc/hosts
ip link add switch type bridge; ip link set switch up
for n in {" ".join(map(str, nodes))}; do
  ip netns add gpu$n; ip link add port$n type veth peer name eth0 netns gpu$n; ip link set port$n master switch up
  ip -n gpu$n address add 10.9.0.$((n + 1))/24 dev eth0; ip -n gpu$n link set eth0 up; ip -n gpu$n link set lo up
done
"""
subprocess.run(["sh", "-ec", setup], check=True)
script = "hostname gpu$0; . ./$0.sh"
running = [
    subprocess.Popen(f"ip netns exec gpu{n} unshare --uts sh -c '{script}' {n} >{n}.log 2>&1", shell=True, cwd=folder)
    for n in nodes
]
for process in running:
    process.wait()
for process in Path("/proc").glob("[0-9]*"):
    if process.name != "1" and (command := (process / "cmdline").read_bytes()):
        print("left running:", command[:100])
for name in os.listdir("/dev/shm") + [path.name for path in folder.glob("tmp/preflight*")]:
    print("left on disk:", name)
