# Not 3.15, for which Ray and pi-heif have no builds yet.
PYTHON ?= python$(shell cat .python-version)
# The release that the project is tested on. For another build: make TORCH='torch --index-url ...'
TORCH ?= torch==2.16.0
BIN := .venv/bin

.PHONY: install serve test lint bundles

install: .venv/installed

serve: install
	$(BIN)/groundglass serve $(ARGS)

# Two files at a time, on a thread each: most of the tests' time is not in matrix products.
test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# The shipped probes again, from their compact labels. DATA is the folder with the files that their model cards list.
BUILD = GROUNDGLASS_MODEL_STORE=models GROUNDGLASS_PRECISION=float32 $(BIN)/python -m training.build --promote \
	--labelled-only --credits labels/credits.md \
	--data $(patsubst %,$(DATA)/%.jsonl,pope aokvqa_open aokvqa_choice vqav2 vqa_rad)

bundles: install
	GROUNDGLASS_MODEL=HuggingFaceTB/SmolVLM-500M-Instruct $(BUILD) --labels labels/smolvlm-500m.json.xz
	GROUNDGLASS_MODEL=HuggingFaceTB/SmolVLM-256M-Instruct GROUNDGLASS_BACKEND=openvino-int8 \
		$(BUILD) --labels labels/smolvlm-256m.json.xz

# Made anew when the version of Python changes.
.venv/pyvenv.cfg: .python-version
	$(PYTHON) -m venv --clear .venv

.venv/installed: .venv/pyvenv.cfg pyproject.toml constraints.txt
	$(BIN)/pip install --quiet $(TORCH)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
