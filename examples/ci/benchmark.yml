# A GitHub Actions workflow that fails a pull request if it makes the program slower, and says why.
# Change the `make` lines and the benchmark's arguments to your own, and set the variable WHYSLOW_GIT.
name: benchmark

on: pull_request

permissions:
  contents: read

jobs:
  compare:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          path: head
      - uses: actions/checkout@v4
        with:
          path: base
          ref: ${{ github.event.pull_request.base.sha }}
      - run: cargo install --locked --git "$WHYSLOW_GIT" whyslow
        env:
          WHYSLOW_GIT: ${{ vars.WHYSLOW_GIT }}
      - run: make -C base CFLAGS='-O2 -g' && make -C head CFLAGS='-O2 -g'
      # Both sides run interleaved on one machine, so its speed does not matter.
      - run: >
          whyslow bench --fail-if-slower 3 --same-output --why --markdown
          'base/app head/input' 'head/app head/input' >> "$GITHUB_STEP_SUMMARY"
      - if: failure()
        run: whyslow --html report.html head/app head/input
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: whyslow-report
          path: report.html
