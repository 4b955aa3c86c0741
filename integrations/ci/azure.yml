pool: gpu-pool
steps:
  - displayName: Preflight
    bash: preflight --require 'gpus>=2,shm>=1G' --output junit=preflight.xml
  - task: PublishTestResults@2
    condition: succeededOrFailed()
    inputs:
      testResultsFiles: preflight.xml
  - bash: pytest
