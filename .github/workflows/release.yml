name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - name: The tag is the version
        if: github.ref_type == 'tag'
        run: test "$GITHUB_REF_NAME" = "v$(cargo pkgid stado-cli | sed 's/.*[#@]//')"
      - uses: EmbarkStudios/cargo-deny-action@v2
      - run: cargo xtask release-check
      - run: sudo env "PATH=$PATH" "RUSTUP_HOME=$HOME/.rustup" "RUSTUP_TOOLCHAIN=$RUSTUP_TOOLCHAIN" .ci/installs

  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: cargo xtask dist
      - uses: actions/upload-artifact@v4
        with:
          name: linux
          path: target/dist/*.tar.gz
          if-no-files-found: error

  macos:
    needs: linux
    strategy:
      matrix:
        runner: [macos-15, macos-15-intel]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - uses: actions/download-artifact@v4
        with:
          name: linux
          path: target/linux
      - run: tar -xzf target/linux/*.tar.gz -C target/linux --strip-components 1
      - run: cargo xtask dist --agent target/linux/stado-agent
      - run: tar -xzf target/dist/*.tar.gz -C "$RUNNER_TEMP" --strip-components 1 && "$RUNNER_TEMP/stado" demo
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: target/dist/*.tar.gz
          if-no-files-found: error

  publish:
    if: github.ref_type == 'tag'
    needs: [check, linux, macos]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: sha256sum -- *.tar.gz >SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes -- *.tar.gz SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
