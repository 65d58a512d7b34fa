VENV := .venv
BIN := $(VENV)/bin
INVENTORY ?= inventory/home.py
# The lab boots containers, which takes root.
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo --preserve-env)

.PHONY: deploy demo test test-unit test-slow pack-gpu test-gpu benchmark docs lint lab

deploy: $(VENV)/.ready
	$(BIN)/pyinfra $(INVENTORY) deploy.py $(ARGS)

demo: lab
	$(AS_ROOT) $(BIN)/python -B -m tests.lab.demo

test: lab
	$(AS_ROOT) $(BIN)/pytest --numprocesses=2 --dist=loadfile $(ARGS)

test-unit: $(VENV)/.dev
	$(BIN)/pytest tests/unit $(ARGS)

test-slow: lab
	@sh setup/packages.sh qemu-system-x86 qemu-user-static e2fsprogs
	$(AS_ROOT) $(BIN)/pytest -m slow $(ARGS)

pack-gpu: $(VENV)/.dev
	$(AS_ROOT) $(BIN)/python -B -m tests.gpu.pack $(ARGS)

# It needs no virtual environment, since its machine may have no network.
test-gpu:
	@sh tests/gpu/start.sh $(ARGS)

BENCHMARKS = no_change download update fit fit_repository vram serving \
	gateway wake builder workers tune many_hosts

# A missed target must not cost the figures that come after it.
benchmark: lab
	@failed=; for name in $(BENCHMARKS); do \
		echo "== $$name"; \
		$(AS_ROOT) $(BIN)/python -B -m benchmarks.$$name || failed="$$failed $$name"; \
	done; \
	[ -z "$$failed" ] || { echo "Missed a target, or failed:$$failed" >&2; exit 1; }

docs: $(VENV)/.dev
	$(BIN)/python -B -m tests.unit.support_table

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/python -B -m tests.unit.remote.script_lint
	$(BIN)/shellcheck setup/*.sh tests/gpu/*.sh .ci/run

lab: $(VENV)/.dev
	@sh setup/packages.sh systemd-container mmdebstrap debian-archive-keyring openssh-client curl \
		gnupg iproute2 gcc libc6-dev xz-utils

$(VENV)/.ready: pyproject.toml
	@sh setup/venv.sh $(VENV)
	$(BIN)/pip install --quiet --editable .
	@touch $@

$(VENV)/.dev: pyproject.toml
	@sh setup/venv.sh $(VENV)
	$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@ $(VENV)/.ready
