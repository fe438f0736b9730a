name: test
on:
  pull_request:
  schedule:
    - cron: "17 2 * * *"
  workflow_call:
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 240
    container:
      # The tests take NVIDIA's driver and a kernel from Debian 12's packages.
      image: golang:1.26-bookworm
      # A simulated node makes mounts, namespaces and a cgroup at the top. Its overlays need a real disk.
      options: --privileged --cgroupns=host --init --volume /var/tmp
    steps:
      - uses: actions/checkout@v4
        # The compatibility tests build the released commits.
        with: {fetch-depth: 0, persist-credentials: false}
      - run: git config --system --add safe.directory "$GITHUB_WORKSPACE"
      - uses: mamba-org/setup-micromamba@v2
        with: {init-shell: none}
      - run: make lint ${{ github.event_name == 'pull_request' && 'test' || 'test-all' }}
