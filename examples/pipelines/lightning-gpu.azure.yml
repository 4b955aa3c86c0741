# The first step of Lightning's GPU tests on Azure Pipelines. The job's Python is 3.7, so preflight
# is the one-file build, mounted from the agent.
jobs:
  - job: pytest
    pool: gpu-pool
    container:
      image: $(GPU_IMAGE)
      options: --gpus=all --shm-size=512m --volume /opt/preflight/preflight:/usr/local/bin/preflight:ro
    steps:
      - displayName: Preflight
        bash: |
          preflight \
            --require 'gpus>=2, shm>=512m, python==3.7.*, torch.cuda, nccl' \
            --require 'pkg:fairscale>=0.4.5, pkg:deepspeed<0.6.0' \
            --require 'strategy:bagua, strategy:deepspeed, strategy:fairscale, strategy:horovod, horovod.nccl' \
            --require 'import:jsonargparse, import:omegaconf, import:rich'
