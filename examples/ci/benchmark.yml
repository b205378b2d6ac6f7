# A GitHub Actions workflow that comments on a pull request with its effect on speed and the cause, and fails it if it
# makes the program slower. Change the `make` line and the benchmark's commands to your own, and set the variable
# WHYSLOW_GIT.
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
      - name: Compare
        shell: bash
        run: |
          whyslow bench --fail-if-slower 3 --same-output --why --markdown \
            'base/app head/input' 'head/app head/input' | tee verdict.md >> "$GITHUB_STEP_SUMMARY"
      - if: failure()
        run: whyslow --html report.html head/app head/input
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: whyslow
          path: |
            verdict.md
            report.html

  # A job of its own, so that the pull request's code never runs with the right to write. A fork gets no such right, and
  # has the verdict in the run's summary.
  comment:
    needs: compare
    if: ${{ !cancelled() && github.event.pull_request.head.repo.full_name == github.repository }}
    runs-on: ubuntu-latest
    permissions:
      pull-requests: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: whyslow
      # The mark finds the comment of an earlier push, which is then replaced.
      - name: Comment
        shell: bash
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: |
          mark='<!-- whyslow -->'
          [ -s verdict.md ] || echo 'The benchmark gave no verdict. Its log says why.' > verdict.md
          { echo "$mark"; cat verdict.md; } > comment.md
          issues="repos/$GITHUB_REPOSITORY/issues"
          ours=".[] | select(.user.login == \"github-actions[bot]\" and (.body | startswith(\"$mark\"))) | .id"
          id=$(gh api --paginate "$issues/$NUMBER/comments" --jq "$ours" | tail -n 1)
          if [ -n "$id" ]; then
            gh api --silent --method PATCH "$issues/comments/$id" --field body=@comment.md
          else
            gh api --silent --method POST "$issues/$NUMBER/comments" --field body=@comment.md
          fi
