name: Publish the book

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: pages
  cancel-in-progress: true

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    permissions:
      contents: read
      pages: read
    env:
      JOINTSURV_PROFILE: full
    steps:
      - uses: actions/checkout@v6
      # Fails at once, and not after the build, if Pages is not set to deploy from Actions.
      - id: pages
        uses: actions/configure-pages@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install
        run: |
          sudo apt-get update
          sudo apt-get install -y --no-install-recommends \
            texlive-xetex texlive-fonts-recommended fonts-freefont-otf latexmk
          pip install --constraint constraints.txt --editable ".[book]"
      - name: Build the PDF, and then the HTML that links to it
        env:
          JOINTSURV_SITE: ${{ steps.pages.outputs.base_url }}
        run: |
          jupyter-book build . -W --keep-going --builder pdflatex </dev/null
          jupyter-book build . -W --keep-going
      - uses: actions/upload-pages-artifact@v5
        with:
          path: _build/html

  deploy:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}
    steps:
      - id: deployment
        uses: actions/deploy-pages@v5
