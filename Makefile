# make                                         build, and run everything on the demo
# make extract train evaluate DATA=./photos    your own images, a stage at a time
#
# PIPELINE  a file in pipelines/               OUT   the output folder
# SET       overrides, as "classes=12 seed=1"  ARGS  anything else, as "--force finetune"
# CUDA      1 or 0; by default 1 where nvcc and a working driver are both found
# HEIF      1 or 0; by default 1 where libheif, which reads HEIC and AVIF, is found

CUDA ?= $(shell command -v nvcc >/dev/null 2>&1 && nvidia-smi -L >/dev/null 2>&1 && echo 1)
TARGET := $(or $(CARGO_TARGET_DIR),target)
ifeq ($(CUDA),1)
TARGET := $(TARGET)-cuda
FEATURES := --features cuda
endif
HEIF ?= $(shell pkg-config --atleast-version=1.17 libheif 2>/dev/null && echo 1)
ifeq ($(HEIF),1)
FEATURES += --features heif
endif

ifeq ($(PIPELINE)$(DATA),)
PIPELINE := pipelines/demo.toml
endif

# Quoted for the shell, which then no longer expands a leading ~.
quote = '$(subst ','\'',$(1))'
path = $(if $(filter ~/%,$(firstword $(1))),"$$HOME"$(call quote,$(subst ^~,,^$(1))),$(call quote,$(1)))
option = $(if $(2),$(1) $(call path,$(2)))
ARGUMENTS = $(call option,,$(PIPELINE)) $(call option,--data,$(DATA)) $(call option,--out,$(OUT)) \
	$(foreach assignment,$(SET),--set $(call quote,$(assignment))) $(ARGS)

.PHONY: run extract finetune cluster evaluate report status sweep train build
.PHONY: test test-browser test-slurm fuzz lint bench bench-interfaces bench-accuracy
.NOTPARALLEL:

run extract finetune cluster evaluate report status sweep: build
	$(TARGET)/release/newkind $@ $(strip $(ARGUMENTS))

train: finetune cluster

build:
	cargo build --release --locked --target-dir $(TARGET) $(FEATURES)

# Tests share the release build: unoptimised tensor code is too slow to run, and a second profile slow to compile.
test:
	cargo test --release --locked

test-browser:
	cargo test --release --locked --test cli -- --ignored in_the_browser

test-slurm:
	tests/slurm.sh

# The property tests of the parsers, at a hundred times their usual length.
fuzz:
	NEWKIND_FUZZ=100 cargo test --release --locked --lib -- damaged_files any_override no_cut_or_flipped

lint:
	cargo fmt --check
	cargo clippy --release --locked --all-targets -- -D warnings

# The peers are installed under target/. ARGS goes to the script.
PEERS := $(TARGET)/peers
$(PEERS)/installed: benches/requirements.txt
	python3 -m venv $(PEERS)
	$(PEERS)/bin/pip install --quiet --requirement $<
	touch $@

bench: build $(PEERS)/installed
	$(PEERS)/bin/python benches/compare.py $(TARGET)/release/newkind $(ARGS)

bench-interfaces: build $(PEERS)/installed
	cargo build --release --locked --target-dir $(TARGET) $(FEATURES) --example run
	$(PEERS)/bin/python benches/interfaces.py $(TARGET)/release/newkind $(ARGS)

bench-accuracy: build $(PEERS)/installed
	$(PEERS)/bin/python benches/suite.py $(TARGET)/release/newkind $(ARGS)
