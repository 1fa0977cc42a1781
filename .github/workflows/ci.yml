name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  linux:
    name: Linux, Python ${{ matrix.python }}
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.12", "3.13", "3.14", "3.15"]
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0  # The upgrade test runs the code of earlier releases.
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - name: Allow the user namespaces that the sandbox's and the agents' tests make
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - if: matrix.python == '3.11'
        run: .ci/run
        env:
          REQUIRED_BACKENDS: nono
      - if: matrix.python != '3.11'
        run: make test test-wheel

  macos:
    name: macOS, Python ${{ matrix.python }}
    runs-on: macos-15
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.14"]
    env:
      REQUIRED_BACKENDS: nono nono-cli safehouse
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0  # The upgrade test runs the code of earlier releases.
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: brew install nono eugene1g/safehouse/agent-safehouse
      - run: plutil -lint packaging/graith.plist
      - name: Each sandbox backend, for real
        run: make test-sandbox
      - if: ${{ !cancelled() }}
        run: make test test-wheel

  musl:
    name: Alpine
    runs-on: ubuntu-24.04
    container: python:3.13-alpine
    timeout-minutes: 45
    steps:
      - run: apk add bash coreutils git make
      - uses: actions/checkout@v5
      - run: make install PREFIX=/usr/local
      - name: Run a session
        run: |
          gr new first --agent shell --no-repo
          gr daemon restart
          gr info first --json | grep '"status":"running"'
          gr daemon stop

  packages:
    name: Installers and packages
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - run: sudo apt-get update && sudo apt-get install -y fish man-db python3-venv rpm zsh
      - run: make test-install
      - run: sudo make test-packages
