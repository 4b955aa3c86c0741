import os

import pytest
from rig.compiled import shared_library
from rig.components import tool
from rig.packages import add_package


@pytest.mark.parametrize(("flavor", "other"), [("openmpi", "mpich"), ("mpich", "openmpi")])
def test_the_flavor_of_a_real_launcher(machine, flavor, other):
    machine.add_tool("mpirun", f"mpirun.{flavor}")
    assert machine.require(f"mpi.flavor=={flavor}", "mpi>=3").quiet
    assert machine.require(f"mpi.flavor=={other}").code == 1


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_open_mpi_as_root_gets_a_note(machine):
    machine.add_tool("mpirun", "mpirun.openmpi")
    assert "--allow-run-as-root" in machine.require("mpi").told("mpi.root")


@pytest.mark.parametrize(("flavor", "alarms"), [("openmpi", {}), ("mpich", {"mpi.mixed": "warn"})])
def test_mpi4py_against_the_launcher(machine, flavor, alarms):
    tool("mpicc.openmpi")
    extension = shared_library("", "-Wl,--no-as-needed", "-l:libmpi.so.40")
    add_package(machine.add_python(), "mpi4py", "3.1.6", {"mpi4py/__init__.py": "", "mpi4py/MPI.abi3.so": extension})
    machine.add_tool("mpirun", f"mpirun.{flavor}")
    assert machine.run().alarms == alarms
