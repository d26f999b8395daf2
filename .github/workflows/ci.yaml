name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      # The tests make network namespaces, and run a kubelet.
      - run: sudo env "PATH=$PATH" "RUSTUP_HOME=$HOME/.rustup" "RUSTUP_TOOLCHAIN=$RUSTUP_TOOLCHAIN" .ci/run

  cross-check:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target aarch64-apple-darwin,x86_64-pc-windows-gnu
      - run: scripts/cross-check

  # The command for laptops, built and tried on its own system. A release publishes these builds.
  command:
    strategy:
      matrix:
        include:
          - {platform: darwin-arm64, runner: macos-15, target: aarch64-apple-darwin, binary: nodens}
          - {platform: darwin-amd64, runner: macos-15-intel, target: x86_64-apple-darwin, binary: nodens}
          - {platform: windows-amd64, runner: windows-2022, target: x86_64-pc-windows-gnu, binary: nodens.exe}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    defaults:
      run: {shell: bash}
    env:
      TARGET: ${{ matrix.target }}
      BINARY: target/${{ matrix.target }}/release/${{ matrix.binary }}
    steps:
      # bash cannot run a script with CRLF.
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target "$TARGET"
      - run: cargo build --locked --release --package nodens --target "$TARGET"
      - run: scripts/test-command "$BINARY"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: ${{ env.BINARY }}
          if-no-files-found: error

  release:
    if: startsWith(github.ref, 'refs/tags/v')
    needs: [test, command]
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: write
      packages: write
      # For signing with no key of our own.
      id-token: write
    env:
      GH_TOKEN: ${{ github.token }}
      SOURCE_URL: ${{ github.server_url }}/${{ github.repository }}
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: sigstore/cosign-installer@v3
      - uses: actions/download-artifact@v4
        with:
          path: ${{ runner.temp }}/commands
      - name: Build and check
        run: |
          grep -qxF "appVersion: ${GITHUB_REF_NAME#v}" manifests/chart/Chart.yaml
          rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
          export IMAGE=ghcr.io/${GITHUB_REPOSITORY,,}
          echo "IMAGE=$IMAGE" >>"$GITHUB_ENV"
          COMMANDS=$RUNNER_TEMP/commands scripts/release
          scripts/test-release
      - name: Sign and publish
        run: |
          source scripts/tools.sh
          debian_packages skopeo
          version=${GITHUB_REF_NAME#v}
          cd target/dist
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          skopeo copy --all --preserve-digests --digestfile "$RUNNER_TEMP/digest" \
            "oci-archive:nodens-$version-image.tar" "docker://$IMAGE:$version"
          cosign sign --yes "$IMAGE@$(<"$RUNNER_TEMP/digest")"
          chart=$(helm push "nodens-$version.tgz" "oci://$IMAGE/charts" 2>&1 | sed -n 's/^Digest: //p')
          cosign sign --yes "$IMAGE/charts/nodens@$chart"
          cosign sign-blob --yes --bundle SHA256SUMS.sigstore.json SHA256SUMS
          sed -n "/^## $version\$/,/^## /{/^## /!p}" ../../CHANGELOG.md >"$RUNNER_TEMP/notes"
          gh release create "$GITHUB_REF_NAME" --verify-tag --notes-file "$RUNNER_TEMP/notes" -- *
