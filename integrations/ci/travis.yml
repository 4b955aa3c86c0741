language: python
# A failure here marks the build as errored, not as failed.
before_script:
  - preflight --require 'gpus>=2,shm>=1G'
script:
  - pytest
