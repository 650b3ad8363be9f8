PYTHON ?= python3
BIN := .venv/bin
PINS := requirements/dev.txt
STUBS := client/gymwire/v1
PYTEST := -m pytest -q
# Container images often set this. The tests start thousands of processes, and each would compile the source anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint protos check-protos test-slow test-simulation test-grpc test-languages test-deploy test-proxies test-trainers test-third-party test-versions test-install fuzz bench


# $(call venv,FOLDER,PYTHON,PIP ARGUMENTS) sets up a virtual environment, and marks it as done.
define venv
	@$(2) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "gymwire needs Python 3.11 or later: try make PYTHON=python3.11")'
	@echo "Setting up $(1)"
	@test -x $(1)/bin/pip || $(2) -m venv $(1)
	@$(1)/bin/pip install --quiet --disable-pip-version-check $(3)
	@touch $(1)/done
endef

.venv-demo/done: pyproject.toml
	$(call venv,.venv-demo,$(PYTHON),-c $(PINS) -e .)

.venv/done: pyproject.toml $(PINS)
	$(call venv,.venv,$(PYTHON),-r $(PINS) -e .)

.venv-%/done: pyproject.toml requirements/%.txt
	$(call venv,.venv-$*,$(PYTHON),-c $(PINS) -r requirements/$*.txt -e .)

# Meta-World pins its own MuJoCo, so that one is left out of the constraints.
.venv-robots/done: pyproject.toml requirements/robots.txt
	@mkdir -p .tools && grep -v '^mujoco' $(PINS) > .tools/pins-without-mujoco.txt
	$(call venv,.venv-robots,$(PYTHON),-c .tools/pins-without-mujoco.txt -r requirements/robots.txt -e .)

.tools/protoc/done: requirements/protoc.txt
	$(call venv,.tools/protoc,$(PYTHON),-r $<)

demo: .venv-demo/done
	@.venv-demo/bin/gymwire demo

test: .venv/done
	$(BIN)/python $(PYTEST) -n 2 --dist loadfile

lint: .venv/done
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/buf lint protos

protos: .tools/protoc/done
	.tools/protoc/bin/python -m grpc_tools.protoc -Iprotos --python_out=client --pyi_out=client protos/gymwire/v1/*.proto
	.tools/protoc/bin/python -m grpc_tools.protoc -Iprotos --grpc_python_out=client protos/gymwire/v1/service.proto

check-protos: protos
	@test -z "$$(git status --porcelain $(STUBS))" || { echo "The stubs are stale: run make protos, and commit $(STUBS)"; exit 1; }

test-slow: .venv/done
	$(BIN)/python $(PYTEST) -m slow -n 2 --dist loadfile --no-loadscope-reorder

test-simulation: .venv/done
	$(BIN)/python $(PYTEST) -m simulation -n 2

# `make test-slow` steps directly. This runs its tests of the three promises again, over gRPC alone.
# The chaos and restart tests take only CartPole and one game here. test-versions runs the quick tests over gRPC.
test-grpc: .venv/done
	$(BIN)/python $(PYTEST) --transport grpc -m slow -n 2 --dist loadfile --no-loadscope-reorder \
		$(addprefix tests/,client snapshots faults cluster chaos access limits) \
		--ignore tests/snapshots/test_matrix.py --ignore-glob '*/test_large_states.py' \
		-k 'not (butterfly or (test_chaos or test_rolling_restart) and (Ant or ALE or TMaze or Flickering))'

# These need the programs that .ci/install-languages, install-deploy and install-proxies put in place.
test-languages test-deploy test-proxies: test-%: .venv/done
	$(BIN)/python $(PYTEST) -m $* --transport auto

test-trainers: .venv-trainers/done
	.venv-trainers/bin/python $(PYTEST) -m trainers tests/ecosystem tests/examples

test-third-party: .venv-simulators/done .venv-robots/done
	.venv-simulators/bin/python $(PYTEST) -m simulators tests/third_party
	.venv-robots/bin/python $(PYTEST) -m robots tests/third_party

test-install: .venv/done
	$(BIN)/python $(PYTEST) -m install

test-versions: .venv/done
	.ci/test-versions

fuzz: .venv/done
	$(BIN)/pip install --quiet --disable-pip-version-check -r requirements/fuzz.txt
	$(BIN)/python -m tests.fuzz

bench: .venv-bench/done .venv-simulators/done .venv-robots/done
	.venv-bench/bin/python -m benchmarks $(ARGS)
