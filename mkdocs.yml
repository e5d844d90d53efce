site_name: patchkit
site_dir: build/site
strict: true
hooks: [scripts/site_hooks.py]

theme:
  name: material
  font: false # or each page would load fonts from another site
  features: [navigation.sections, navigation.footer, content.code.copy, search.highlight]

extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Overview: index.md
  - Tutorials:
      - tutorials/patch-files.md
      - tutorials/judging-a-commit.md
      - tutorials/wrong-transcript.md
      - tutorials/moving-in.md
  - Guides:
      - guides/capture.md
      - guides/reorganizing.md
      - guides/cmake.md
      - guides/ci.md
      - guides/updating.md
      - guides/split.md
      - UPSTREAMING.md
      - guides/cases.md
      - guides/own-tests.md
      - guides/sweeping.md
      - guides/processors.md
      - guides/tracing.md
  - Reference:
      - reference/commands.md
      - reference/options.md
      - reference/verdicts.md
      - reference/glossary.md
      - reference/limits.md
      - reference/api.md
      - Patches:
          - reference/registry.md
          - reference/layout.md
          - reference/import-export.md
          - reference/bump.md
          - reference/incoming.md
      - Testing:
          - reference/verify.md
          - reference/case-api.md
          - reference/test-commands.md
          - reference/evidence.md
          - reference/coverage.md
          - reference/sweep.md
          - reference/trace.md
          - reference/bisect.md
      - Devices:
          - reference/processors.md
          - reference/cuda.md
          - reference/emulator.md
          - reference/vulkan.md
          - reference/openvino.md
          - reference/kernels.md
          - reference/declared-backends.md
      - CHANGELOG.md
  - Results:
      - results/performance.md
      - results/carrying.md
      - results/sweep.md
      - results/trace.md
      - results/upstream-faults.md
      - results/emulator.md
      - results/our-patches.md
      - results/openvino.md
  - Internals:
      - CONTRIBUTING.md
      - internals/architecture.md
      - internals/verify-map.md
      - internals/adding-a-backend.md
      - internals/carrying.md
      - internals/sweep-and-trace.md
      - internals/backends.md
