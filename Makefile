PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.installed
S3 := build/s3
OLDEST := build/oldest-clients
LOWEST := build/lowest
OCI := build/oci
TOOLKITS := build/toolkits
ENGINES := build/engines
BROWSER_TOOLS := build/browser
TORCH := build/torch
CLIENTS := aiobotocore|aiohttp|filelock|fsspec|huggingface_hub|s3fs|tenacity

.PHONY: demo demo-export test test-published test-engines test-ranks test-s3 test-oldest-clients test-toolkits test-windows
.PHONY: test-installed test-lowest test-torch test-codec test-oci fuzz-codec lint bench docs proto

demo: $(READY)
	$(BIN)/python examples/transfer_learning.py $(ARGS)

demo-export: $(READY)
	$(BIN)/python examples/finetune_ppocr.py $(ARGS)

test: $(READY)
	$(BIN)/python -m pytest -n 2 --dist loadfile $(ARGS)

test-installed: $(READY)
	$(BIN)/python -m pytest -n 2 --dist loadfile tests/slow/installed $(ARGS)

test-published: $(READY)
	$(BIN)/python -m pytest tests/slow/published $(ARGS)

test-engines: $(READY) $(ENGINES)/.installed
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist loadfile -rs tests/slow/engines $(ARGS)

test-ranks: $(READY)
	$(BIN)/python -m pytest tests/slow/ranks $(ARGS)

test-s3: $(READY) $(S3)/.installed
	MOTO_SERVER=$(CURDIR)/$(S3)/bin/moto_server $(BIN)/python -m pytest -n 2 --dist loadfile tests/slow/s3 $(ARGS)

test-oci: $(READY) $(OCI)/.installed
	PATH="$(CURDIR)/$(OCI)/usr/bin:$(CURDIR)/$(OCI)/oras/bin:$$PATH" $(BIN)/python -m pytest tests/slow/oci $(ARGS)

# The pytest plugin that is switched off belongs to the newer huggingface_hub.
test-oldest-clients: $(READY) $(S3)/.installed $(OLDEST)/.installed
	PYTHONPATH=$(CURDIR)/$(OLDEST) MOTO_SERVER=$(CURDIR)/$(S3)/bin/moto_server $(BIN)/python -m pytest -n 2 --dist loadfile \
		-p no:huggingface_hub tests/store/test_hub.py tests/store/test_locks.py tests/store/test_servers_with_files.py \
		tests/store/test_web.py tests/slow/s3 --ignore tests/slow/s3/test_publishing.py $(ARGS)

# Give it PYTHON=python3.10.
test-lowest: $(LOWEST)/.installed
	$(LOWEST)/bin/python -m pytest -n 2 --dist loadfile -p no:huggingface_hub $(ARGS)

test-toolkits: $(READY) $(TOOLKITS)/.installed
	TOOLKITS_PYTHON=$(CURDIR)/$(TOOLKITS)/bin/python $(BIN)/python -m pytest -n 2 tests/slow/toolkits $(ARGS)

test-torch: $(READY) $(TORCH)/.installed
	HF_HUB_OFFLINE=1 HF_HUB_DISABLE_TELEMETRY=1 PATH="$(abspath $(BIN)):$$PATH" $(TORCH)/bin/python -m pytest \
		tests/slow/torch tests/project/test_manual.py -k torch $(ARGS)

# `make test` uses the compiled codec. This runs the tests of values on the Python one, and fuzzes the two.
test-codec: $(READY)
	$(BIN)/python -m pytest -n 2 --dist loadfile -p tests.slow.codec.without_compiled tests/values $(ARGS)
	$(BIN)/python -m pytest tests/slow/codec
	$(BIN)/python -m tests.slow.codec.sanitized

fuzz-codec: $(READY)
	$(BIN)/python -m tests.slow.codec.sanitized --cpu-minutes 30 $(ARGS)

.PHONY: test-browser chromium
test-browser: $(READY) $(BROWSER_TOOLS)/.installed chromium
	PYTHONPATH=$(CURDIR)/$(BROWSER_TOOLS) $(BIN)/python -m pytest tests/slow/browser $(ARGS)

# Debian's, which takes root to install. CHROMIUM may name another.
chromium:
	@command -v "$${CHROMIUM:-chromium}" >/dev/null || { apt-get update -qq && DEBIAN_FRONTEND=noninteractive \
		apt-get install -qq -o DPkg::Lock::Timeout=300 --no-install-recommends chromium fonts-dejavu-core >/dev/null; }

test-windows:
	.ci/windows $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict hubdesc
	$(BIN)/lint-imports

bench: $(READY) $(TORCH)/.installed
	$(BIN)/python -m benchmarks $(ARGS)

docs: $(READY)
	$(BIN)/python docs/api_reference.py

proto: $(READY)
	$(BIN)/python setup.py --quiet generate_proto

$(READY): pyproject.toml setup.py $(wildcard hubdesc/values/c/*)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[paddle,remote,sign,dev]"
	touch $@

# The server has an environment of its own, because it and s3fs pin botocore apart.
$(S3)/.installed:
	$(PYTHON) -m venv $(S3)
	$(S3)/bin/python -m pip install --quiet "moto[server,s3]>=5.2"
	touch $@

# Needs apt and micromamba. Debian's registry is only unpacked, because installing it would start a service.
$(OCI)/.installed:
	rm -rf $(OCI) && mkdir -p $(OCI)
	cd $(OCI) && { apt-get download -qq docker-registry || { apt-get update -qq && apt-get download -qq docker-registry; }; }
	dpkg --extract $(OCI)/docker-registry_*.deb $(OCI)
	micromamba create --quiet --yes --prefix $(CURDIR)/$(OCI)/oras --override-channels --channel conda-forge oras
	touch $@

# Each store's client, and filelock, at the lowest version that pyproject.toml allows.
$(OLDEST)/.installed: pyproject.toml | $(READY)
	rm -rf $(OLDEST)
	$(BIN)/python -m pip install --quiet --target $(OLDEST) \
		$$(grep -oE '($(CLIENTS))[^">]*>=[0-9.]+' pyproject.toml | sed 's/>=/==/')
	touch $@

# All that a user's program depends on, at its lowest version. The pinned protoc needs a newer protobuf.
$(LOWEST)/.installed: pyproject.toml
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/python -m pip install --quiet --editable . \
		$$(sed -n '/^dependencies/,/^dev/p' pyproject.toml | grep -oE '[a-z][^" >]*>=[0-9.]+' | sed 's/>=/==/') \
		attrs build hypothesis msgspec onnxruntime pydantic pytest pytest-xdist setuptools
	touch $@

# The toolkits have an environment of their own, because they need older versions of several packages.
$(TOOLKITS)/.installed: pyproject.toml examples/toolkits/requirements.txt examples/toolkits/toolkits.txt
	$(PYTHON) -m venv --clear $(TOOLKITS)
	$(TOOLKITS)/bin/python -m pip install --quiet --no-compile --editable . -r examples/toolkits/requirements.txt
	$(TOOLKITS)/bin/python -m pip install --quiet --no-compile --no-deps -r examples/toolkits/toolkits.txt
	touch $@

# PyTorch has an environment of its own, which sees the project's, so that Paddle is not installed again.
$(TORCH)/.installed: tests/slow/torch/requirements.txt | $(READY)
	$(BIN)/python -m venv --clear --without-pip $(TORCH)
	$(BIN)/python -c 'import site; print(f"import site; site.addsitedir({site.getsitepackages()[0]!r})")' \
		> "$$($(TORCH)/bin/python -c 'import site; print(site.getsitepackages()[0])')/project.pth"
	$(TORCH)/bin/python -m pip install --quiet --no-compile -r $<
	touch $@

# Playwright only drives the system's Chromium, and downloads no browser.
$(BROWSER_TOOLS)/.installed: | $(READY)
	rm -rf $(BROWSER_TOOLS)
	$(BIN)/python -m pip install --quiet --no-compile --target $(BROWSER_TOOLS) "playwright>=1.50"
	touch $@

# Paddle 2 has an environment of its own. OpenVINO shares it, and without its dependencies has no telemetry.
$(ENGINES)/.installed:
	$(PYTHON) -m venv --clear $(ENGINES)
	$(ENGINES)/bin/python -m pip install --quiet --no-compile paddlepaddle==2.6.2 "numpy<2" setuptools
	$(ENGINES)/bin/python -m pip install --quiet --no-compile --no-deps openvino==2026.5.1
	touch $@
