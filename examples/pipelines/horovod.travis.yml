# The first step of Horovod's Travis job. It has a CUDA wheel and no GPU, and must pass: nothing asks for one.
language: python
env:
  - MPI=openmpi
  - MPI=mpich
before_script:
  - preflight --require "mpi.flavor==$MPI, strategy:horovod, import:tensorflow, import:keras"
