PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
OLD_CELERY := build/old-celery
# One test reads these stubs. They stay off the path, where they would change the checks on our source.
CELERY_TYPES := install --quiet --no-deps --upgrade celery-types==0.26.0 --target

.PHONY: demo test quick lint old-celery oldest chaos combinations bench windows lock docs picture

demo: $(READY)
	$(BIN)/taskqueues demo

# Most tests wait on other processes, so more of them than cores can run at once.
# Under PYTHONDONTWRITEBYTECODE, each of those processes would compile the source anew.
test: lint docs
	$(BIN)/python -m compileall -q taskqueues workers tests/project.py
	$(MAKE) old-celery
	$(BIN)/pytest -n 3 --dist worksteal

quick: $(READY)
	$(BIN)/pytest -n 2 --dist worksteal -m 'not processes'

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(READY)
	rm -rf build/manual
	mkdir -p build/manual
	cp -R README.md CHANGELOG.md docs examples monitoring build/manual
	$(BIN)/zensical build --clean --strict

picture: $(READY)
	PICTURE=$(CURDIR)/docs/job.png $(BIN)/pytest tests/test_examples.py -k picture

# The tests of what differs between versions, with the oldest Celery ahead of the one in .venv.
old-celery: $(OLD_CELERY)/.ready
	PYTHONPATH=$(CURDIR)/$(OLD_CELERY) $(BIN)/pytest -n 3 --dist worksteal -m old_celery

# Every test, on the oldest version of each dependency that pyproject.toml allows.
oldest: $(READY)
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip compile --quiet --resolution lowest-direct --no-header --no-annotate \
		--python $(BIN)/python --all-extras pyproject.toml -o build/oldest.txt
	$(PYTHON) -m venv --clear build/oldest
	build/oldest/bin/pip install --quiet 'pip>=25.1'
	build/oldest/bin/pip install --quiet --requirement build/oldest.txt --group dev --editable .
	build/oldest/bin/pip $(CELERY_TYPES) build/oldest/celery-types
	build/oldest/bin/pytest -n 3 --dist worksteal $(ARGS)

chaos: $(READY)
	$(BIN)/python -m bench.chaos $(ARGS)
	$(if $(ARGS),,$(MAKE) combinations)

# Each worker is of a random kind, and runs 12 jobs with random features.
combinations: $(READY)
	COMBINATIONS=$(or $(WORKERS),100) $(BIN)/pytest -n 2 tests/worker/test_combinations.py

bench: $(READY)
	$(BIN)/pip install --quiet 'pip>=25.1'
	$(BIN)/pip install --quiet --group bench
	$(BIN)/python -m bench.speed $(ARGS)

# Windows' Python under Wine, which must be installed.
windows: $(READY)
	$(BIN)/pip install --quiet uv
	$(BIN)/python -m bench.windows $(ARGS)

lock: $(READY)
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--all-extras --group dev --group docs pyproject.toml -o requirements-dev.txt

$(READY): Makefile pyproject.toml requirements-dev.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "taskqueues needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements-dev.txt --editable .
	$(BIN)/pip $(CELERY_TYPES) .venv/celery-types
	touch $@

$(OLD_CELERY)/.ready: $(READY)
	rm -rf $(OLD_CELERY)
	$(BIN)/pip install --quiet --no-deps --target $(OLD_CELERY) $$(sed -nE \
		's/^ +"(billiard|celery|click|kombu|redis)(\[redis\])?>=([0-9.]+).*/\1==\3/p' pyproject.toml)
	touch $@
