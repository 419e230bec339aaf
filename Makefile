PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.installed
S3 := build/s3
OLDEST := build/oldest-clients
CLIENTS := aiobotocore|aiohttp|filelock|fsspec|huggingface_hub|s3fs|tenacity

.PHONY: demo demo-export test test-published test-ranks test-s3 test-oldest-clients test-windows lint bench docs proto

demo: $(READY)
	$(BIN)/python examples/transfer_learning.py $(ARGS)

demo-export: $(READY)
	$(BIN)/python examples/finetune_ppocr.py $(ARGS)

test: $(READY)
	$(BIN)/python -m pytest -n 2 --dist loadfile $(ARGS)

test-published: $(READY)
	$(BIN)/python -m pytest tests/slow/published $(ARGS)

test-ranks: $(READY)
	$(BIN)/python -m pytest tests/slow/ranks $(ARGS)

test-s3: $(READY) $(S3)/.installed
	MOTO_SERVER=$(CURDIR)/$(S3)/bin/moto_server $(BIN)/python -m pytest -n 2 --dist loadfile tests/slow/s3 $(ARGS)

# The pytest plugin that is switched off belongs to the newer huggingface_hub.
test-oldest-clients: $(READY) $(S3)/.installed $(OLDEST)/.installed
	PYTHONPATH=$(CURDIR)/$(OLDEST) MOTO_SERVER=$(CURDIR)/$(S3)/bin/moto_server $(BIN)/python -m pytest -n 2 --dist loadfile \
		-p no:huggingface_hub tests/store/test_hub.py tests/store/test_locks.py tests/store/test_servers_with_files.py \
		tests/store/test_web.py tests/slow/s3 $(ARGS)

test-windows:
	.ci/windows $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict hubdesc
	$(BIN)/lint-imports

bench: $(READY)
	$(BIN)/python -m benchmarks $(ARGS)

docs: $(READY)
	$(BIN)/python docs/api_reference.py

proto: $(READY)
	$(BIN)/python setup.py --quiet generate_proto

$(READY): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[paddle,remote,sign,dev]"
	touch $@

# The server has an environment of its own, because it and s3fs pin botocore apart.
$(S3)/.installed:
	$(PYTHON) -m venv $(S3)
	$(S3)/bin/python -m pip install --quiet "moto[server,s3]>=5.2"
	touch $@

# Each store's client, and filelock, at the lowest version that pyproject.toml allows.
$(OLDEST)/.installed: pyproject.toml | $(READY)
	rm -rf $(OLDEST)
	$(BIN)/python -m pip install --quiet --target $(OLDEST) \
		$$(grep -oE '($(CLIENTS))[^">]*>=[0-9.]+' pyproject.toml | sed 's/>=/==/')
	touch $@
