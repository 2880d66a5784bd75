name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt
      - uses: mamba-org/setup-micromamba@v2
      - run: sudo env "PATH=$PATH" "RUSTUP_HOME=$HOME/.rustup" RUSTUP_TOOLCHAIN=1.95 .ci/run
