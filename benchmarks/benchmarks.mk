# `make bench-NAME` runs one alone. docs/results.md says what DATA holds. Each keeps its work in a folder of BENCH_WORK.
DATA ?= ../shared/data
MINILM ?=
SEED ?= 41
BENCH_WORK ?= bench-work
SHRINKING := resnet18 resnet50 mobilenetv2_100 free input
BENCHMARKS := real real-ort litert-float32 litert-int8 provider memory cpu ort disturbed repeats lone speed import stereo stereo-seeds stereo-random stereo-plain scenarios refinements rcnet strategies greedy workers \
	$(SHRINKING:%=shrink-%) shrink-minilm shrink-architectures public adapting ncs2 zynq zynq-stereo kills report install

# A Python that has the packages of benchmarks/real/requirements.txt, which hwprof's own environment does not.
EXPORT_PYTHON ?= python3
REAL := $(BENCH_WORK)/real-models
KERAS := $(BENCH_WORK)/keras-models
PROVIDER := $(BENCH_WORK)/provider-environment

RUN := $(BIN)/python -u benchmarks
KITTI := $(DATA)/stereo/kitti2015
WORK = --workdir $(BENCH_WORK)/$(@:bench-%=%)
# A predictor describes the machine as it was, so each benchmark collects its own just before.
PROFILE = $(BIN)/hwprof collect --device cpu --budget $(1) $(WORK) && $(BIN)/hwprof fit $(WORK)
STEREO = $(RUN)/stereo.py $(KITTI) --middlebury $(DATA)/stereo/middlebury --workdir $(BENCH_WORK)/stereo
CIFAR := $(DATA)/cifar100/ten_classes.npz
TRAINED := $(BENCH_WORK)/trained-models
SHRINK = $(RUN)/shrinking.py $(TRAINED) $(CIFAR) $(WORK)
FULL_SIZE_TOWER := $(BENCH_WORK)/refinements/refinements.onnx

# These need an NVIDIA card, so `make bench` leaves them out.
ON_A_CARD := bench-gpu bench-gpu-graph

.PHONY: $(BENCHMARKS:%=bench-%) $(ON_A_CARD)
$(BENCHMARKS:%=bench-%): $(VENV)/.installed-bench
$(ON_A_CARD): $(VENV)/.installed-gpu

bench-real: $(REAL)/.exported
	$(RUN)/real_models.py $(WORK) --device cpu --collect 10m --exports $(REAL)/exports --shipped $(REAL)/shipped
bench-real-ort: $(REAL)/.exported
	$(RUN)/real_models.py $(WORK) --device ort --collect 10m --exports $(REAL)/exports --shipped $(REAL)/shipped
bench-gpu: $(REAL)/.exported
	$(RUN)/real_models.py $(WORK) --device gpu --collect 4m --exports $(REAL)/exports --exporter torchscript
bench-gpu-graph: $(REAL)/.exported
	$(RUN)/real_models.py $(WORK) --device gpu --mode graph --precision float16 --collect 4m --exports $(REAL)/exports --exporter torchscript
bench-litert-float32 bench-litert-int8: $(KERAS)/.converted
	$(RUN)/litert.py $(KERAS) $(WORK) --precision $(@:bench-litert-%=%) --collect 10m
bench-provider: $(PROVIDER)/.installed
	$(RUN)/accuracy.py $(WORK) --device ort:OpenVINO --env $(PROVIDER) --collect 10m --networks 50 --seed $(SEED) --no-lone-operators
# Every second model, since the others set the gate's allowance.
bench-memory: $(REAL)/.exported
	$(call PROFILE,1m) && for device in ort cpu; do $(RUN)/memory.py $$(ls $(REAL)/exports/*.torchscript.onnx | awk 'NR % 2 == 0') --device $$device $(WORK); done
bench-cpu:
	$(RUN)/accuracy.py $(WORK) --device cpu --collect 10m --networks 100 --seed $(SEED) --no-lone-operators --real $(MINILM:%=--minilm %)
bench-ort:
	$(RUN)/accuracy.py $(WORK) --device ort --collect 10m --networks 100 --seed $(SEED) --no-lone-operators
bench-disturbed:
	$(RUN)/disturbed.py $(WORK) --seed $(SEED)
bench-repeats:
	$(RUN)/repeats.py $(WORK) --seed $(SEED)
bench-lone:
	$(RUN)/accuracy.py $(WORK) --device cpu --collect 5m --networks 50 --seed 22
bench-speed:
	$(call PROFILE,5m) && $(RUN)/speed.py $(WORK)
bench-import:
	$(RUN)/import_scale.py
bench-stereo:
	$(call PROFILE,5m) && $(STEREO) halving:1/3:0 halving:1:0 halving:5:0
# These three use the predictor and the limit of bench-stereo.
bench-stereo-seeds:
	$(STEREO) halving:1:1 halving:1:2
bench-stereo-random:
	$(STEREO) random:1:0 random:1:1 random:1:2
bench-stereo-plain:
	$(STEREO) plain:1:0 plain:1:1 plain:1:2
bench-scenarios:
	$(call PROFILE,5m) && $(RUN)/scenarios.py $(KITTI) --only scenarios $(WORK)
bench-refinements:
	$(RUN)/scenarios.py $(KITTI) --only refinements $(WORK)
bench-rcnet:
	$(call PROFILE,5m) && $(RUN)/rcnet.py $(CIFAR) $(WORK)
# Each runs uniform pruning first, and takes its measured time as the limit.
bench-shrink-resnet18 bench-shrink-resnet50 bench-shrink-mobilenetv2_100: $(TRAINED)/.exported
	$(call PROFILE,5m) && $(SHRINK) $(addprefix $(@:bench-shrink-%=%):=60:,kept macs)
bench-shrink-free bench-shrink-input: $(TRAINED)/.exported
	$(call PROFILE,5m) && $(SHRINK) $(addsuffix :50:$(@:bench-shrink-%=%),resnet18 resnet50 mobilenetv2_100)
bench-shrink-minilm: $(TRAINED)/.exported
	$(call PROFILE,5m) && $(SHRINK) minilm:75:kept
bench-shrink-architectures: $(REAL)/.exported
	$(call PROFILE,5m) && $(RUN)/shrinking_architectures.py $(REAL)/exports $(REAL)/shipped $(WORK)
bench-strategies:
	$(RUN)/nas_bench_macro.py $(wildcard $(DATA)/latency/nas-bench-macro/*.json*)
bench-greedy:
	$(RUN)/greedy.py
bench-workers:
	$(call PROFILE,1m) && $(RUN)/workers.py $(WORK)
bench-public:
	$(RUN)/imported.py $(DATA)/latency
bench-adapting:
	$(RUN)/adapting.py $(DATA)/latency
bench-ncs2:
	$(BIN)/hwprof devices --setup ncs2 && $(RUN)/ncs2_compiler.py
bench-zynq:
	$(RUN)/zynq.py --predictor
bench-zynq-stereo: $(FULL_SIZE_TOWER)
	$(RUN)/zynq.py --stereo $(FULL_SIZE_TOWER) $(KITTI) --frames 150 152 155
bench-kills:
	$(call PROFILE,1m) && $(RUN)/kills.py $(WORK)
bench-report:
	$(call PROFILE,1m) && $(RUN)/report.py $(WORK)
bench-install:
	$(RUN)/install.py

$(VENV)/.installed-gpu: $(VENV)/.installed-bench
	$(BIN)/pip install --quiet --no-compile --editable '.[gpu]'
	touch $@

$(FULL_SIZE_TOWER):
	$(MAKE) bench-refinements

$(REAL)/.exported:
	$(EXPORT_PYTHON) benchmarks/real/export.py held-out $(REAL)/exports
	$(EXPORT_PYTHON) benchmarks/real/shipped_files.py $(REAL)/shipped
	touch $@

$(TRAINED)/.exported:
	$(EXPORT_PYTHON) benchmarks/real/trained_models.py $(CIFAR) $(TRAINED)
	touch $@

$(KERAS)/.converted: $(VENV)/.installed-bench
	$(RUN)/real/keras_models.py held-out $(KERAS)
	touch $@

$(PROVIDER)/.installed:
	$(PYTHON) -m venv $(PROVIDER)
	$(PROVIDER)/bin/pip install --quiet onnxruntime-openvino==1.24.1
	touch $@
