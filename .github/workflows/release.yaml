# Publishes under the account that holds the repository, when a tag such as v0.1.0 is pushed.
name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
defaults:
  run:
    shell: bash
env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  check:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - name: The tag is the crate's version
        run: test "$GITHUB_REF_NAME" = "v$(deploy/release version)"
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: cargo test --locked

  binaries:
    needs: check
    strategy:
      matrix:
        include:
          # The older Ubuntu, so that the binary needs no recent C library.
          - {runner: ubuntu-22.04, os: linux, arch: amd64, binary: podspan}
          - {runner: ubuntu-22.04-arm, os: linux, arch: arm64, binary: podspan}
          - {runner: macos-15-intel, os: darwin, arch: amd64, binary: podspan}
          - {runner: macos-15, os: darwin, arch: arm64, binary: podspan}
          - {runner: windows-2025, os: windows, arch: amd64, binary: podspan.exe}
    runs-on: ${{ matrix.runner }}
    steps:
      # Windows would give the release script line ends that bash cannot read.
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v5
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: cargo build --locked --release
      - run: target/release/${{ matrix.binary }} replay tests/recordings/shop.jsonl
      - run: deploy/release archive target/release/${{ matrix.binary }} ${{ matrix.os }} ${{ matrix.arch }}
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.os }}-${{ matrix.arch }}
          path: dist

  publish:
    needs: binaries
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v5
        with:
          path: dist
          merge-multiple: true
      - name: Make the chart, the krew manifest and the checksums
        run: |
          deploy/release chart "$GITHUB_REPOSITORY"
          deploy/release krew "$GITHUB_REPOSITORY"
          deploy/release checksums
      - name: Publish the image
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker buildx create --use
          docker buildx build --file deploy/Dockerfile --platform linux/amd64,linux/arm64 \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --tag "ghcr.io/${GITHUB_REPOSITORY,,}:$(deploy/release version)" --push .
      - name: Publish the chart
        run: |
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm push dist/podspan-*.tgz "oci://ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts"
      - name: Publish the files
        run: gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --generate-notes
