"""python train.py BACKEND FAULT: one rank of a small job, in which one rank meets the fault after a few steps.

BACKEND is gloo, the name of an MPI library, or files, with which the ranks wait for each other without importing torch.
The rank is 2, or the last if there are fewer.
"""

import ctypes
import logging
import os
import signal
import subprocess
import sys
import time
import traceback
import warnings
from datetime import timedelta
from pathlib import Path

STEPS, BAD_STEP = 6, 3


class Files:
    def __init__(self):
        names = ("RANK", "WORLD_SIZE") if "RANK" in os.environ else ("SLURM_PROCID", "SLURM_NTASKS")
        self.rank, self.size = (int(os.environ[name]) for name in names)

    def meet(self, step):
        Path(f"step{step}.{self.rank}").touch()
        while len(list(Path().glob(f"step{step}.*"))) < self.size:
            time.sleep(0.02)

    def close(self):
        pass


class Gloo:
    def __init__(self):
        import torch.distributed

        self.torch, self.group = torch, torch.distributed
        self.group.init_process_group("gloo")
        self.rank, self.size = self.group.get_rank(), self.group.get_world_size()

    def meet(self, step):
        options = self.group.AllreduceOptions()
        if fault == "cut" and step >= BAD_STEP:  # only a step that cannot succeed gets a short timeout
            options.timeout = timedelta(seconds=2)
        self.group.group.WORLD.allreduce([self.torch.ones(4)], options).wait()

    def close(self):
        self.group.destroy_process_group()


class Mpi:
    def __init__(self):
        self.mpi, rank, size = ctypes.CDLL(backend, ctypes.RTLD_GLOBAL), ctypes.c_int(), ctypes.c_int()
        is_open_mpi = hasattr(self.mpi, "ompi_mpi_comm_world")
        self.world = ctypes.byref(ctypes.c_char.in_dll(self.mpi, "ompi_mpi_comm_world")) if is_open_mpi else 0x44000000
        self.mpi.MPI_Init(None, None)
        self.mpi.MPI_Comm_rank(self.world, ctypes.byref(rank))
        self.mpi.MPI_Comm_size(self.world, ctypes.byref(size))
        self.rank, self.size = rank.value, size.value

    def meet(self, step):
        request, done = ctypes.c_void_p(), ctypes.c_int()
        self.mpi.MPI_Ibarrier(self.world, ctypes.byref(request))
        while not done.value:  # MPI_Barrier would spin
            self.mpi.MPI_Test(ctypes.byref(request), ctypes.byref(done), ctypes.create_string_buffer(64))
            time.sleep(0.01)

    def close(self):
        self.mpi.MPI_Finalize()


def say(text):
    os.write(1, f"{text}\n".encode())


def make_noise(step):
    """Prints what a healthy job may print, and what looks like a failure to a search for words."""
    if step == 0:
        warnings.warn("CUDA is not available, so mixed precision is disabled", stacklevel=1)
        say("config: nccl_timeout=1800 on_error=abort retry_on_oom=True")
    if step == 1 and ranks.rank == bad_rank:
        try:
            Path("checkpoint.pt").read_bytes()
        except OSError:
            logging.warning("could not resume, so starting from step 0\n%s", traceback.format_exc())
    if step == 2:
        logging.error("the upload of metrics failed: connection reset by peer; retrying")
    os.write(2, f"\r\x1b[32m{step * 100 // STEPS:3}%|{'#' * step:6}|\x1b[0m {step}/{STEPS}\n".encode())
    say(f"validation error 0.{9 - step}, failed samples: 0")


def fail():
    if fault == "exception":
        batch = {"image": 0}
        say(batch["label"])
    elif fault == "exit":
        sys.exit("no more data")
    elif fault == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    elif fault == "memory":
        held = []
        while len(held) < 64:  # bounded, in case no limit holds
            held.append(b"x" * 2**24)
    elif fault == "cut":
        subprocess.run(["ip", "link", "set", "eth0", "down"], check=True)
    elif fault == "hang":
        Path("hanging").touch()
        signal.pause()


backend, fault = sys.argv[1:]
ranks = {"files": Files, "gloo": Gloo}.get(backend, Mpi)()
bad_rank = min(2, ranks.size - 1)
for step in range(STEPS):
    if fault == "noise":
        make_noise(step)
    if (step, ranks.rank) == (BAD_STEP, bad_rank):
        fail()
    ranks.meet(step)
    say(f"rank {ranks.rank} step {step} loss {1 / (step + 1):.4f}")
ranks.close()
