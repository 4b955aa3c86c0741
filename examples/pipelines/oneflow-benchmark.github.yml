# The first step of OneFlow's benchmark, in a container that has the second GPU to itself.
name: benchmark
on: workflow_dispatch
jobs:
  benchmark:
    runs-on: self-hosted
    container:
      image: ${{ vars.BENCHMARK_IMAGE }}
      options: --gpus=all --shm-size=8g --pids-limit=-1
      volumes:
        - /dataset:/dataset:ro
        - /opt/preflight/preflight:/usr/local/bin/preflight:ro # the one-file build
    env:
      CUDA_VISIBLE_DEVICES: "1"
      ONEFLOW_WHEEL_PATH: ${{ vars.ONEFLOW_WHEEL_PATH }}
    steps:
      - name: Preflight
        run: |
          preflight \
            --require 'gpus==1, gpu.idle, shm>=8g, pids==unlimited' \
            --require 'nonempty:/dataset, env:ONEFLOW_WHEEL_PATH, import:oneflow'
