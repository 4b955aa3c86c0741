# The first step of Lightning's Gaudi tests on Azure Pipelines, with the one-file build mounted from the agent.
jobs:
  - job: pytest
    pool: gaudi-pool
    container:
      image: $(GAUDI_IMAGE)
      options: >-
        --runtime=habana -e HABANA_VISIBLE_DEVICES=all --cap-add=sys_nice --shm-size=4g
        --volume /opt/preflight/preflight:/usr/local/bin/preflight:ro
    steps:
      - displayName: Preflight
        bash: preflight --require 'hpus>=8, module:habanalabs, shm>=4g, cap:sys_nice, torch==1.11.*'
