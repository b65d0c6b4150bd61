# `make docs` copies the pages to build/manual, in the same layout, and Zensical builds the site from there.
site_name: taskqueues
docs_dir: build/manual
site_dir: build/site

theme:
  font: false
  features: [content.code.copy, navigation.sections, search.highlight]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences:
      custom_fences:
        - name: mermaid
          class: mermaid
          format: !!python/name:pymdownx.superfences.fence_code_format
  - pymdownx.tasklist:
      custom_checkbox: true
  - toc:
      permalink: true

nav:
  - Overview: README.md
  - Start:
      - docs/concepts.md
      - docs/getting-started.md
      - docs/from-celery.md
      - docs/django.md
      - docs/asyncio.md
  - Guides:
      - docs/routing.md
      - docs/workflows.md
      - Keys: docs/keys.md
      - Flow control: docs/flow-control.md
      - docs/short-jobs.md
      - Long jobs: docs/long-jobs.md
      - Logs: docs/logs.md
      - docs/broken-machines.md
      - docs/schedules.md
      - The gateway: docs/gateway.md
      - Testing: docs/testing.md
      - Type checking: docs/typing.md
  - In production:
      - docs/checklist.md
      - docs/deployment.md
      - docs/operations.md
      - docs/dashboard.md
      - History: docs/history.md
      - docs/metrics.md
  - Reference:
      - docs/guarantees.md
      - Names and commands: docs/reference.md
      - docs/settings.md
      - docs/protocol.md
      - docs/performance.md
      - docs/architecture.md
      - CHANGELOG.md
  - Examples:
      - examples/release/README.md
      - examples/django_shop/README.md
      - examples/fastapi_shop/README.md
      - examples/node/README.md
      - examples/systemd/README.md
      - examples/kubernetes/README.md
