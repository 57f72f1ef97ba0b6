PYTHON ?= python3
DEV := $(CURDIR)/.venv
DEMO := $(CURDIR)/.venv-demo
GPU := $(CURDIR)/.venv-gpu
DEVICE ?= cuda
DATA ?= ../shared/data
CORPUS ?= ../corpus
STARTER_SETS := dota-tiles dota-scenes hrsc sentinel2 sea towns land
# The recipe's other classes are taught so as not to be taken for these, but score too low to ship.
STARTER_CLASSES := plane,ship,small-vehicle,large-vehicle,harbor,storage-tank,swimming-pool,tennis-court

export PATH := $(DEV)/bin:$(PATH)
export ORT_DISABLE_TELEMETRY := 1

.PHONY: demo test lint pytest swift-test bench bench-trained starter sar-ships
.PHONY: check-platforms check-arm check-oldest check-cuda-install check-workflows check-gpu

# The runtime alone, on the simulated sample scene.
demo: $(DEMO)/.installed
	$(DEMO)/bin/odet-edge detect examples/harbour.tif --preview harbour.png

test: lint pytest swift-test

# A worker on each core, with one thread each. A worker can hold 4 GB of models.
pytest: $(DEV)/.installed
	ODET_DATA=$(DATA) OMP_NUM_THREADS=1 pytest -n logical --maxprocesses 4 --dist loadgroup $(TESTS)

swift-test: $(DEV)/.installed
	@if command -v swift >/dev/null; then \
		swift test --package-path examples/macos/OdetEdge --disable-swift-testing; \
	else echo "Swift is not installed: its package was not tested"; fi

lint: $(DEV)/.installed
	ruff check .
	ruff format --check .
	mypy

check-platforms: check-arm check-oldest check-cuda-install check-workflows

check-arm check-oldest check-cuda-install check-workflows: check-%: $(DEV)/.installed
	ODET_DATA=$(DATA) .ci/$*

# With DEVICE=cpu it runs the same steps with no GPU, in the ordinary environment.
CHECKED_IN := $(if $(filter cpu,$(DEVICE)),$(DEV),$(GPU))
check-gpu: $(CHECKED_IN)/.installed
	$(CHECKED_IN)/bin/python -m benchmarks.gpu $(DEVICE)

bench: $(DEV)/.installed
	python -m benchmarks.scene $(DATA)/dota/images
	python -m benchmarks.skipping $(CORPUS) $(DATA)
	python -m benchmarks.reading $(DATA)/dota/images
	python -m benchmarks.small_images examples/harbour.tif $(DATA)/aerial/train/images
	python -m benchmarks.geometry
	python -m benchmarks.results $(DATA)/dota/images
	python -m benchmarks.families $(DATA)/dota/images
	python -m benchmarks.training $(DATA)/aerial $(DATA)/dota/images
	python -m benchmarks.sampled_iou
	python -m benchmarks.helper $(DATA)/rasters/marina.tif
	python -m benchmarks.memory $(DATA)/rasters/marina.tif

# These train models first, most of them for a set time, so they need a CPU with bfloat16.
bench-trained: $(DEV)/.installed
	python -m benchmarks.trained_parity $(DATA)/ssdd runs/parity
	python -m benchmarks.proposals $(DATA)/ssdd runs/proposals
	python -m benchmarks.tradeoff $(DATA) runs/tradeoff

# Each trains a bundled model, or resumes it, and replaces its files.
starter: runs/starter-data
	odet-export train edge_starter --data $< -o runs/starter
	python -m odet_export.bundle runs/starter starter --classes $(STARTER_CLASSES) \
		$(addprefix $</,dota-tiles hrsc ssdd sentinel2)

# The datasets side by side, with the false alarms that the present starter gives in four of them.
runs/starter-data: | $(DEV)/.installed
	rm -rf $@.new && mkdir -p $@.new
	ln -s $(abspath $(addprefix $(CORPUS)/,$(STARTER_SETS)) $(DATA)/aerial $(DATA)/ssdd) $@.new
	odet-export mine $(CORPUS)/sea-unlabelled --unlabelled -o $@.new/mined/sea-unlabelled
	odet-export mine $(CORPUS)/towns --classes plane,ship,harbor,storage-tank -o $@.new/mined/towns
	odet-export mine $(CORPUS)/dota-scenes --classes plane,tennis-court,storage-tank \
		-o $@.new/mined/dota-scenes
	odet-export mine $(CORPUS)/land -o $@.new/mined/land
	mv $@.new $@

sar-ships: $(DEV)/.installed
	odet-export train edge_ssdd --data $(DATA)/ssdd -o runs/sar-ships
	python -m odet_export.bundle runs/sar-ships sar-ships $(DATA)/ssdd

$(DEMO)/.installed: pyproject.toml
	$(PYTHON) -m venv $(DEMO)
	$(DEMO)/bin/pip install --quiet --editable .
	touch $@

$(DEV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(DEV)
	$(DEV)/bin/pip install --quiet uv
	$(DEV)/bin/uv pip install --quiet --python $(DEV) --editable ".[dev]"
	touch $@

$(GPU)/.installed: pyproject.toml
	$(PYTHON) -m venv $(GPU)
	$(GPU)/bin/pip install --quiet uv
	$(GPU)/bin/uv pip install --quiet --python $(GPU) --editable ".[export]"
	$(GPU)/bin/uv pip uninstall --quiet --python $(GPU) onnxruntime onnxruntime-gpu
	$(GPU)/bin/uv pip install --quiet --python $(GPU) "onnxruntime-gpu[cuda,cudnn]"
	touch $@
