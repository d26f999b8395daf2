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

  release:
    if: startsWith(github.ref, 'refs/tags/v')
    needs: test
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
      - name: Build and check
        run: |
          grep -qxF "appVersion: ${GITHUB_REF_NAME#v}" manifests/chart/Chart.yaml
          rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
          export IMAGE=ghcr.io/${GITHUB_REPOSITORY,,}
          echo "IMAGE=$IMAGE" >>"$GITHUB_ENV"
          scripts/release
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
