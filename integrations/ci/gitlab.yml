gpu-tests:
  tags: [gpu]
  before_script:
    - preflight --require 'gpus>=2,shm>=1G' --node-fault-exit 75 --output junit=preflight.xml
  script:
    - pytest
  # A broken runner gets the job tried again; a job that asks for too much does not.
  retry:
    max: 2
    exit_codes: 75
  artifacts:
    when: always
    reports:
      junit: preflight.xml
