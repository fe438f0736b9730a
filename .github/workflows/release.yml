name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
jobs:
  test-all:
    uses: ./.github/workflows/test.yml
  release:
    needs: test-all
    permissions:
      contents: write
      packages: write
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: actions/setup-go@v5
        with: {go-version: "1.26", check-latest: true, cache: false}
      - uses: mamba-org/setup-micromamba@v2
      - run: make release RELEASE_TAG="$GITHUB_REF_NAME"
      - name: make publish
        env:
          TOKEN: ${{ github.token }}
          # With no such secrets, nothing is signed.
          COSIGN_KEY: ${{ secrets.COSIGN_KEY }}
          COSIGN_PASSWORD: ${{ secrets.COSIGN_PASSWORD }}
        run: |
          echo "$TOKEN" | docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin
          make publish REGISTRY="ghcr.io/$GITHUB_REPOSITORY_OWNER" KEY="${COSIGN_KEY:+env://COSIGN_KEY}"
      - run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/*
        env:
          GH_TOKEN: ${{ github.token }}
