name: heapcheck

on:
  pull_request:
  push:
    branches: [main, master]

permissions:
  contents: read

jobs:
  heapcheck:
    runs-on: ubuntu-latest
    defaults:
      run:
        working-directory: FOLDER
    steps:
      - uses: actions/checkout@v5
      - id: installed
        uses: actions/cache@v4
        with:
          path: ~/.cargo/bin/cargo-heapcheck
          key: cargo-heapcheck-VERSION-${{ runner.os }}-${{ runner.arch }}
      - if: steps.installed.outputs.cache-hit != 'true'
        run: cargo +stable install --locked cargo-heapcheck@VERSION
      - run: cargo heapcheck --workspace
