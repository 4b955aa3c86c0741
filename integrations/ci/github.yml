name: gpu-tests
on: push
jobs:
  test:
    runs-on: self-hosted
    steps:
      - uses: actions/checkout@v4
        with:
          submodules: true
      # This uses preflight as a submodule. For a published copy, write OWNER/REPOSITORY@REF.
      - uses: ./preflight
        with:
          require: |
            gpus>=2
            shm>=1G
      - run: pytest tests
