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
    timeout-minutes: 45
    defaults:
      run:
        working-directory: @FOLDER@
    env:
      # Where heapcheck is installed from: a git URL, or nothing for crates.io.
      HEAPCHECK_GIT: @GIT@
      HEAPCHECK_VERSION: "@VERSION@"
      CARGO_TARGET_DIR: ${{ github.workspace }}/target
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0

      - id: tool
        uses: actions/cache/restore@v6
        with:
          path: ~/.cargo/bin/cargo-heapcheck
          key: cargo-heapcheck-${{ env.HEAPCHECK_VERSION }}-${{ runner.os }}-${{ runner.arch }}-${{ hashFiles('.github/workflows/heapcheck.yml') }}
      - if: steps.tool.outputs.cache-hit != 'true'
        name: Install heapcheck
        run: |
          cargo +stable install --locked --no-default-features --target-dir "$RUNNER_TEMP/heapcheck" \
            ${HEAPCHECK_GIT:+--git "$HEAPCHECK_GIT"} "cargo-heapcheck@$HEAPCHECK_VERSION"
      - if: steps.tool.outputs.cache-hit != 'true'
        uses: actions/cache/save@v6
        with:
          path: ~/.cargo/bin/cargo-heapcheck
          key: ${{ steps.tool.outputs.cache-primary-key }}

      - id: build
        uses: actions/cache/restore@v6
        with:
          path: |
            ~/.cargo/registry/cache
            ~/.cargo/git/db
            target
          key: heapcheck-${{ runner.arch }}-${{ hashFiles('**/Cargo.lock') }}-${{ github.event.pull_request.base.sha || github.sha }}
          restore-keys: |
            heapcheck-${{ runner.arch }}-${{ hashFiles('**/Cargo.lock') }}-
            heapcheck-${{ runner.arch }}-

      # A pull request is compared with its base, and a push with the commit before it.
      - name: Fail what has become worse
        env:
          BASE: ${{ github.event.pull_request.base.sha || github.event.before }}
        run: |
          git cat-file -e "$BASE^{commit}" 2>/dev/null || BASE=HEAD
          cargo heapcheck --workspace --base "$BASE" --report "$RUNNER_TEMP/heapcheck.json"

      - if: ${{ !cancelled() && steps.build.outputs.cache-primary-key && steps.build.outputs.cache-hit != 'true' }}
        uses: actions/cache/save@v6
        with:
          path: |
            ~/.cargo/registry/cache
            ~/.cargo/git/db
            target
          key: ${{ steps.build.outputs.cache-primary-key }}
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: heapcheck
          path: ${{ runner.temp }}/heapcheck.json
          if-no-files-found: ignore
