# A tag such as v0.1.0 publishes static binaries and an image, for amd64 and arm64.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Run the tests that need no cluster
        run: |
          rustup toolchain install 1.95 --profile minimal
          cargo +1.95 test --locked
      - name: Build the image
        run: docker build --tag "pod-checkpointer:$ARCH" .
      # The image is empty, so only a static binary runs in it.
      - name: Check that it runs, and is the tag's version
        run: test "$(docker run --rm "pod-checkpointer:$ARCH" --version)" = "pod-checkpointer ${GITHUB_REF_NAME#v}"
      - name: Take the binary out of the image
        run: |
          mkdir dist
          docker cp "$(docker create "pod-checkpointer:$ARCH"):/usr/local/bin/pod-checkpointer" .
          ln -s pod-checkpointer kubectl-checkpoints
          tar -czf "dist/pod-checkpointer-linux-$ARCH.tar.gz" pod-checkpointer kubectl-checkpoints LICENSE
          docker save --output "dist/image-$ARCH.tar" "pod-checkpointer:$ARCH"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: dist
          if-no-files-found: error

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      # The variable IMAGE_REPOSITORY names where the image goes. The secret REGISTRY_TOKEN is needed
      # unless that is this repository's own registry.
      REPOSITORY: ${{ vars.IMAGE_REPOSITORY }}
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - name: Push the image
        env:
          REGISTRY_USER: ${{ vars.REGISTRY_USER || github.actor }}
          REGISTRY_TOKEN: ${{ secrets.REGISTRY_TOKEN || github.token }}
        run: |
          image="${REPOSITORY:?set the variable IMAGE_REPOSITORY}:${GITHUB_REF_NAME#v}"
          docker login --username "$REGISTRY_USER" --password-stdin "${REPOSITORY%%/*}" <<<"$REGISTRY_TOKEN"
          for arch in amd64 arm64; do
            docker load --input "image-$arch.tar"
            docker tag "pod-checkpointer:$arch" "$image-$arch"
            docker push "$image-$arch"
          done
          docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
          docker run --rm "$image" manifest --image "$image" >pod-checkpointer.yaml
      - name: Publish the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum -- *.tar.gz pod-checkpointer.yaml >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes ./*.tar.gz pod-checkpointer.yaml SHA256SUMS
