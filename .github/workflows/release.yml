# A tag such as v0.2.0 publishes an archive and a Debian package for each architecture.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        # An old system, since the binary needs the C library that it was built with, or a later one.
        runner: [ubuntu-22.04, ubuntu-22.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install stable --profile minimal && rustup default stable
      - run: cargo test --workspace --locked
      - run: cargo xtask deb
      - name: Check the tag, and pack
        run: |
          test "$(target/release/whyslow --version)" = "whyslow ${GITHUB_REF_NAME#v}"
          mkdir assets
          cp target/release/*.deb assets
          dpkg-deb --extract assets/*.deb unpacked
          tar -C unpacked/usr -czf "assets/whyslow-${GITHUB_REF_NAME#v}-$(uname -m)-linux.tar.gz" bin include share
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: assets

  publish:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: |
          sha256sum whyslow* > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --generate-notes whyslow* SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
