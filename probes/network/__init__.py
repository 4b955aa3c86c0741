"""How ranks reach each other: network interfaces, RDMA, NCCL and MPI."""

from .interfaces import Network as Network  # its path in 0.1.0
