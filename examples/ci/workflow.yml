# Copy this to .github/workflows/, and train.sh to the root of a repository that has its images in images/
# and names latentgen's git URL or wheel in requirements.txt.
name: sampler
on:
  push:
    paths: ["images/**"]
  workflow_dispatch:
permissions:
  contents: read
jobs:
  train:
    runs-on: ubuntu-latest
    env:
      HF_HOME: ${{ github.workspace }}/.models
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
          cache: pip
      - run: pip install -r requirements.txt
      # An older cache still serves: only new images are encoded.
      - uses: actions/cache/restore@v5
        with:
          path: |
            latentgen-work
            .models
          key: latents-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: latents-
      - run: ./train.sh images
      - uses: actions/cache/save@v5
        if: always()
        with:
          path: |
            latentgen-work
            .models
          key: latents-${{ github.run_id }}-${{ github.run_attempt }}
      # The report shows training images, so it is not uploaded.
      - uses: actions/upload-artifact@v6
        with:
          name: sampler
          path: |
            sampler.safetensors
            scores.json
