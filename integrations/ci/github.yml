name: gpu-tests
on: push
jobs:
  test:
    runs-on: self-hosted
    steps:
      - uses: actions/checkout@v4
        with:
          submodules: true
      # With preflight as a submodule; a published copy is OWNER/REPOSITORY@REF.
      - uses: ./preflight
        with:
          require: |
            gpus>=2
            shm>=1G
      - run: pytest tests
