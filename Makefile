PYTHON ?= python3
BIN := .venv/bin
# The pins of dev.txt need Python 3.11.
PINS := requirements/$(if $(findstring Python 3.10.,$(shell $(PYTHON) -V)),lowest,dev).txt
STUBS := client/gymwire/v1
PYTEST := -m pytest -q
# Container images often set this. The tests start thousands of processes, and each would compile the source anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint protos check-protos test-slow test-simulation test-grpc test-languages test-deploy test-proxies test-trainers test-third-party test-neighbours test-agents test-guests test-browser test-versions test-install fuzz bench

# `make UV=path/to/uv` installs with uv, which is many times quicker than pip.
install = $(if $(UV),$(UV) pip install --python $(1)/bin/python,$(1)/bin/pip install --disable-pip-version-check) --quiet

# $(call venv,FOLDER,PYTHON,PIP ARGUMENTS) sets up a virtual environment, and marks it as done.
# mpe2 has ids only from 1.2 on. That version asks for Python 3.11, but runs on 3.10.
define venv
	@$(2) -c 'import sys; sys.exit(sys.version_info < (3, 10) and "gymwire needs Python 3.10 or later: try make PYTHON=python3.11")'
	@echo "Setting up $(1)"
	@test -x $(1)/bin/pip || $(2) -m venv $(1)
	@$(call install,$(1)) $(3)
	@$(if $(findstring lowest.txt,$(3)),$(1)/bin/pip install --quiet --no-deps --ignore-requires-python mpe2==1.2.0)
	@touch $(1)/done
endef

.venv-demo/done: pyproject.toml
	$(call venv,.venv-demo,$(PYTHON),-c $(PINS) -e .)

.venv/done: pyproject.toml $(PINS)
	$(call venv,.venv,$(PYTHON),-r $(PINS) -e .)

# Some packages pin an older MuJoCo, Gymnasium or NumPy. So a file's own pins replace those of dev.txt.
.venv-%/done: pyproject.toml requirements/%.txt
	@mkdir -p .tools && sed -n 's/^\([^[]*\)==.*/^\1[=-]/p' requirements/$*.txt | grep -vif - $(PINS) > .tools/$*-pins.txt
	$(call venv,.venv-$*,$(PYTHON),--no-compile -c .tools/$*-pins.txt -r requirements/$*.txt -e .)

# Where pip is set up to take PyTorch's CPU build, uv would download the CUDA build, of several GB.
.venv-trainers/done: UV :=

.venv-newest/done: pyproject.toml $(PINS)
	$(call venv,.venv-newest,$$(.ci/find-python 3.13),--no-compile -r $(PINS) -e .)

.venv-lowest/done: pyproject.toml requirements/lowest.txt
	$(call venv,.venv-lowest,$$(.ci/find-python 3.10),--no-compile -r requirements/lowest.txt -e .)

.tools/uv/done: UV :=
.tools/uv/done: requirements/uv.txt
	$(call venv,.tools/uv,$(PYTHON),-r $<)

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
	.venv-trainers/bin/python $(PYTEST) -m trainers tests/ecosystem tests/monitoring/test_recordings.py tests/examples

test-third-party: .venv-simulators/done .venv-robots/done
	.venv-simulators/bin/python $(PYTEST) -m simulators tests/third_party
	.venv-robots/bin/python $(PYTEST) -m robots tests/third_party

test-install: .venv/done
	$(BIN)/python $(PYTEST) -m install

test-neighbours: .venv-neighbours/done
	.venv-neighbours/bin/python $(PYTEST) -m neighbours tests/neighbours

test-agents: .venv-agents/done
	.venv-agents/bin/python $(PYTEST) -m agents tests/agents

# This needs Chromium on PATH.
test-browser: .venv-browser/done
	.venv-browser/bin/python $(PYTEST) -m browser tests/browser

test-guests: .venv/done
	.ci/install-guests
	$(BIN)/python $(PYTEST) -m guests tests/guest

# The newest Python runs the tests that depend on the interpreter: its bytecode, pickles, TLS and event loop.
test-versions: .venv-newest/done .venv-lowest/done
	.venv-newest/bin/python $(PYTEST) -n 2 --dist loadfile \
		$(addprefix tests/,trust server wire access direct client/test_interface.py)
	.venv-lowest/bin/python $(PYTEST) -n 2 --dist loadfile --transport grpc
	.venv-newest/bin/python $(PYTEST) -m versions tests/test_versions.py
	.venv-lowest/bin/python $(PYTEST) -m versions tests/test_versions.py

fuzz: .venv/done
	$(BIN)/pip install --quiet --disable-pip-version-check -r requirements/fuzz.txt
	$(BIN)/python -m tests.fuzz

bench: .venv-bench/done .venv-simulators/done .venv-robots/done .venv-agents/done
	.venv-bench/bin/python -m benchmarks $(ARGS)
