PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: install demo test lint bench generated

install: $(INSTALLED)

$(INSTALLED): requirements.txt pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -r requirements.txt
	touch $@

demo: $(INSTALLED)
	$(BIN)/fedward demo

test: $(INSTALLED)
	$(BIN)/python -m pytest

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(INSTALLED)
	$(BIN)/python benchmarks/common.py
	$(BIN)/python benchmarks/federations.py
	$(BIN)/python benchmarks/profiles.py
	$(BIN)/python benchmarks/eeg_features.py
	$(BIN)/python benchmarks/pain_clips.py
	$(BIN)/python benchmarks/privacy_speed.py
	$(BIN)/python benchmarks/commands.py
	$(BIN)/python benchmarks/studies.py

generated: $(INSTALLED)
	$(BIN)/python scripts/generate.py
