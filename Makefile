PYTHON ?= python3
BIN := .venv/bin
STAMP := .venv/.installed

.PHONY: install test lint docs demo

install: $(STAMP)

$(STAMP): setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e ".[reco,ray,test,docs,lint]"
	touch $@

test: install
	$(BIN)/pytest -n 2 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy gammapy_nn

docs: install
	$(BIN)/sphinx-build -W -q docs docs/_build/html
	MPLBACKEND=Agg $(BIN)/sphinx-build -W -q -b doctest docs docs/_build/doctest

demo: install
	$(BIN)/gammapy-nn demo --out demo-output --overwrite
