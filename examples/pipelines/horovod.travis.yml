# The first step of Horovod's Travis job. It has a CUDA wheel and no GPU, and must pass: nothing requires a GPU.
language: python
env:
  - MPI=openmpi
  - MPI=mpich
install:
  # PREFLIGHT_URL is where you keep the one-file build.
  - curl --fail --silent --show-error --create-dirs --output ~/bin/preflight "$PREFLIGHT_URL" && chmod +x ~/bin/preflight
before_script:
  - preflight --require "mpi.flavor==$MPI, strategy:horovod, import:tensorflow, import:keras"
