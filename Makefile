# make                                         build, and run everything on the demo
# make extract train evaluate DATA=./photos    your own images, a stage at a time
# make submit DATA=./photos SHARDS=8 SBATCH="--gpus=1"    the same on Slurm, with CUDA wherever nvcc is found
#
# PIPELINE  a file in pipelines/               OUT   the output folder
# SET       overrides, as "classes=12 seed=1"  ARGS  anything else, as "--force finetune"
# CUDA      1 or 0; by default 1 where nvcc and a working driver are both found
# HEIF      1 or 0; by default 1 where libheif, which reads HEIC and AVIF, is found

HAS_NVCC := $(shell command -v nvcc >/dev/null 2>&1 && echo 1)
HAS_GPU := $(shell nvidia-smi -L >/dev/null 2>&1 && echo 1)
CUDA ?= $(and $(HAS_NVCC),$(HAS_GPU))
HEIF ?= $(shell pkg-config --atleast-version=1.17 libheif 2>/dev/null && echo 1)

# candle asks the GPU what to build for. Without one, build for the oldest that newkind runs on; later ones take that too.
ifneq ($(HAS_GPU),1)
export CUDA_COMPUTE_CAP ?= 80
endif

CPU_TARGET := $(or $(CARGO_TARGET_DIR),target)
CUDA_TARGET := $(CPU_TARGET)-cuda
TARGET := $(if $(filter 1,$(CUDA)),$(CUDA_TARGET),$(CPU_TARGET))
FOR_CPU := --release --locked --target-dir $(CPU_TARGET) $(if $(filter 1,$(HEIF)),--features heif)
FOR_CUDA := --release --locked --target-dir $(CUDA_TARGET) $(if $(filter 1,$(HEIF)),--features heif) --features cuda
BUILD := $(if $(filter 1,$(CUDA)),$(FOR_CUDA),$(FOR_CPU))

ifeq ($(PIPELINE)$(DATA),)
PIPELINE := pipelines/demo.toml
endif

# Quoted for the shell, which then no longer expands a leading ~.
quote = '$(subst ','\'',$(1))'
path = $(if $(filter ~/%,$(firstword $(1))),"$$HOME"$(call quote,$(subst ^~,,^$(1))),$(call quote,$(1)))
option = $(if $(2),$(1) $(call path,$(2)))
ARGUMENTS = $(call option,,$(PIPELINE)) $(call option,--data,$(DATA)) $(call option,--out,$(OUT)) \
	$(foreach assignment,$(SET),--set $(call quote,$(assignment))) $(ARGS)

.PHONY: run extract finetune cluster evaluate report status sweep train build submit
.PHONY: test test-cuda test-browser test-slurm test-python fuzz lint lint-cuda wheel installed-wheel
.PHONY: bench bench-cuda bench-interfaces bench-python bench-accuracy bench-folders
.NOTPARALLEL:

run extract finetune cluster evaluate report status sweep: build
	$(TARGET)/release/newkind $@ $(strip $(ARGUMENTS))

train: finetune cluster

build:
	cargo build $(BUILD)

# A CUDA build cannot start on a login node that has no driver, so a build without CUDA submits it.
FOR_NODES := $(if $(filter file,$(origin CUDA)),$(HAS_NVCC),$(filter 1,$(CUDA)))
submit:
	cargo build $(FOR_CPU)
	$(if $(FOR_NODES),cargo build $(FOR_CUDA))
	$(CPU_TARGET)/release/newkind submit $(strip $(ARGUMENTS)) --shards $(or $(SHARDS),1) \
		$(if $(FOR_NODES),--program $(CUDA_TARGET)/release/newkind) -- $(SBATCH)

# Tests share the release build: unoptimised tensor code is too slow to run, and a second profile slow to compile.
test:
	cargo test --release --locked

# On a GPU: each kernel against its twin on the CPU, and every method on the tiny model.
test-cuda:
	cargo test $(FOR_CUDA) --lib --test cli -- cuda not_finite $(ARGS)

test-browser:
	cargo test --release --locked --test cli -- --ignored in_the_browser

test-slurm:
	tests/slurm.sh

# The property tests of the parsers, at a hundred times their usual length.
fuzz:
	NEWKIND_FUZZ=100 cargo test --release --locked --lib -- damaged_files any_override no_cut_or_flipped

lint:
	cargo fmt --check --all
	cargo clippy --release --locked --workspace --all-targets -- -D warnings

lint-cuda:
	cargo clippy $(FOR_CUDA) --all-targets -- -D warnings

# One wheel for Python 3.10 and later, in dist/. Its tools are installed under target/.
WHEEL_TOOLS := $(CPU_TARGET)/python
$(WHEEL_TOOLS)/installed: python/requirements.txt
	python3 -m venv $(WHEEL_TOOLS)
	$(WHEEL_TOOLS)/bin/pip install --quiet --requirement $<
	touch $@

wheel: $(WHEEL_TOOLS)/installed
	$(WHEEL_TOOLS)/bin/maturin build --manifest-path python/Cargo.toml --out dist $(BUILD) \
		$(if $(filter 1,$(CUDA) $(HEIF)),--auditwheel skip)

installed-wheel: wheel
	$(WHEEL_TOOLS)/bin/pip install --quiet --force-reinstall --no-deps --no-index --find-links dist newkind

test-python: installed-wheel
	$(WHEEL_TOOLS)/bin/pytest python/tests $(ARGS)

# The peers are installed under target/. ARGS goes to the script.
PEERS := $(CPU_TARGET)/peers
$(PEERS)/installed: benches/requirements.txt
	python3 -m venv $(PEERS)
	$(PEERS)/bin/pip install --quiet --requirement $<
	touch $@

bench: build $(PEERS)/installed
	$(PEERS)/bin/python benches/compare.py $(TARGET)/release/newkind $(ARGS)

bench-cuda: $(PEERS)/installed
	cargo build $(FOR_CUDA)
	$(PEERS)/bin/python benches/gpu.py $(CUDA_TARGET)/release/newkind $(ARGS)

bench-interfaces: build $(PEERS)/installed
	cargo build $(BUILD) --example run
	$(PEERS)/bin/python benches/interfaces.py $(TARGET)/release/newkind $(ARGS)

bench-python: build installed-wheel
	$(WHEEL_TOOLS)/bin/python benches/package.py $(TARGET)/release/newkind $(ARGS)

bench-accuracy: build $(PEERS)/installed
	$(PEERS)/bin/python benches/suite.py $(TARGET)/release/newkind $(ARGS)

bench-folders: build $(PEERS)/installed
	$(PEERS)/bin/python benches/folders.py $(TARGET)/release/newkind $(ARGS)
