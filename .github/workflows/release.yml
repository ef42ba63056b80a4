# Builds both archives for a tag such as v0.2.0, tries each on its own processor, and drafts a release.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    strategy:
      matrix:
        processor: [x86_64, aarch64]
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - name: Check that the tag is the version
        run: grep --line-regexp --fixed-strings "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - run: rustup target add ${{ matrix.processor }}-unknown-linux-gnu
      - run: .ci/release ${{ matrix.processor }}
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.processor }}
          path: target/dist/*.tar.gz*

  try:
    needs: build
    runs-on: ${{ matrix.runner }}
    strategy:
      matrix:
        include:
          - { processor: x86_64, runner: ubuntu-24.04 }
          - { processor: aarch64, runner: ubuntu-24.04-arm }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: ${{ matrix.processor }}
      - name: Install from the archive, and find the example's leak
        run: |
          sha256sum --check ./*.sha256
          tar --extract --file ./*.tar.gz --directory ~/.cargo/bin cargo-heapcheck
          cargo heapcheck --manifest-path examples/leaky-sessions/Cargo.toml 2>log || [ $? = 1 ]
          grep 'keeps 115 B' log

  draft:
    needs: try
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft ./*.tar.gz*
        env:
          GH_TOKEN: ${{ github.token }}
