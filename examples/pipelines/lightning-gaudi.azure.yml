# The first step of Lightning's Gaudi tests on Azure Pipelines.
jobs:
  - job: pytest
    pool: gaudi-pool
    container:
      image: $(GAUDI_IMAGE)
      options: --runtime=habana -e HABANA_VISIBLE_DEVICES=all --cap-add=sys_nice --shm-size=4g
    steps:
      - displayName: Preflight
        bash: preflight --require 'hpus>=8, module:habanalabs, shm>=4g, cap:sys_nice, torch==1.11.*'
