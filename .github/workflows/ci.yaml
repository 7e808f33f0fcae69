name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-24.04
    # Ubuntu has Chromium only as a snap.
    container:
      image: python:3.11-bookworm
      # The LLDP tests make a network namespace. .ci/run installs lldpd, ibsim and opensm.
      options: --cap-add SYS_ADMIN --cap-add NET_ADMIN
    timeout-minutes: 45
    steps:
      # The upgrade test runs an earlier commit, so it needs the whole history.
      - uses: actions/checkout@v4
        with: {persist-credentials: false, fetch-depth: 0}
      - run: git config --global --add safe.directory "$PWD"
      # This runs `make lint`, `make test` and `make test-exhaustive`.
      - run: .ci/run

  kind:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - run: make e2e-kind

  vm:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      # Ubuntu's mmdebstrap needs Debian's keys to make a Debian guest.
      - run: sudo apt-get update && sudo apt-get install -y debian-archive-keyring
      - run: make setup && sudo make e2e-vm

  # Every change builds it for both architectures. A version tag also publishes it.
  image:
    needs: [test, kind]
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - id: names
        uses: docker/metadata-action@v5
        with:
          images: ghcr.io/${{ github.repository }}
          tags: type=semver,pattern={{version}}
      - if: github.ref_type == 'tag'
        uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - uses: docker/build-push-action@v6
        with:
          context: .
          platforms: linux/amd64,linux/arm64
          push: ${{ github.ref_type == 'tag' }}
          tags: ${{ steps.names.outputs.tags }}
          labels: ${{ steps.names.outputs.labels }}
