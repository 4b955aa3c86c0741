"""One MPI rank, which prints its rank, the world size and an all-reduced sum.

It runs in Python 3.6 or later, as: python -c SOURCE SECONDS LIBRARY...
With no library named it uses mpi4py. Otherwise it calls the first that loads, so that no compiler is needed.
"""

import sys

if sys.path and sys.path[0] == "":
    del sys.path[0]

import ctypes
import os
import signal
from importlib import import_module
from typing import Any, List, Tuple

PR_SET_PDEATHSIG = 1
# MPI_COMM_WORLD, MPI_INT and MPI_SUM: Open MPI's symbols, and the numbers of MPICH and of those that share its ABI.
OPEN_MPI = ("ompi_mpi_comm_world", "ompi_mpi_int", "ompi_mpi_op_sum")
MPICH = (0x44000000, 0x4C000405, 0x58000003)


def through_mpi4py() -> Tuple[int, int, int]:
    mpi = import_module("mpi4py.MPI")
    world = mpi.COMM_WORLD
    return world.rank, world.size, world.allreduce(world.rank + 1)


def through_library(names: List[str]) -> Tuple[int, int, int]:
    try:
        mpi = ctypes.CDLL(names[0], ctypes.RTLD_GLOBAL)
    except OSError:
        if not names[1:]:
            raise
        return through_library(names[1:])
    handles: List[Any] = list(MPICH)
    if hasattr(mpi, OPEN_MPI[0]):
        handles = [ctypes.byref(ctypes.c_char.in_dll(mpi, symbol)) for symbol in OPEN_MPI]
    world, integer, addition = handles
    rank, size, total = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    mpi.MPI_Init(None, None)
    mpi.MPI_Comm_rank(world, ctypes.byref(rank))
    mpi.MPI_Comm_size(world, ctypes.byref(size))
    mpi.MPI_Allreduce(ctypes.byref(ctypes.c_int(rank.value + 1)), ctypes.byref(total), 1, integer, addition, world)
    mpi.MPI_Finalize()
    return rank.value, size.value, total.value


def main(seconds: str, *libraries: str) -> None:
    # Launchers put each rank in its own process group, so killing preflight's group would not kill it.
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, int(signal.SIGKILL))
    signal.alarm(int(seconds))
    try:
        line = "{} {} {}".format(*(through_library(list(libraries)) if libraries else through_mpi4py()))
    except Exception as error:
        line = " ".join("{}: {}".format(type(error).__name__, error).split())[:600]
    os.write(1, "\npreflight-says:{}\n".format(line).encode())


if __name__ == "__main__":
    main(*sys.argv[1:])
