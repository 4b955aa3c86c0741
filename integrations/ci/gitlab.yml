gpu-tests:
  tags: [gpu]
  before_script:
    - preflight --require 'gpus>=2,shm>=1G' --node-fault-exit 75 --output junit=preflight.xml
  script:
    - pytest
  # The job is retried if the runner is broken, but not if it asks for more than the runner has.
  retry:
    max: 2
    exit_codes: 75
  artifacts:
    when: always
    reports:
      junit: preflight.xml
