# `make bench-NAME` runs one alone. docs/results.md says what DATA holds. Each keeps its work in a folder of BENCH_WORK.
DATA ?= ../shared/data
MINILM ?=
SEED ?= 41
BENCH_WORK ?= bench-work
BENCHMARKS := real real-ort cpu ort disturbed repeats lone speed import stereo scenarios refinements rcnet strategies greedy workers \
	public ncs2 zynq zynq-stereo kills report install

# A Python that has the packages of benchmarks/real/requirements.txt, which hwprof's own environment does not.
EXPORT_PYTHON ?= python3
REAL := $(BENCH_WORK)/real-models

RUN := $(BIN)/python -u benchmarks
KITTI := $(DATA)/stereo/kitti2015
WORK = --workdir $(BENCH_WORK)/$(@:bench-%=%)
# A predictor describes the machine as it was, so each benchmark collects its own just before.
PROFILE = $(BIN)/hwprof collect --device cpu --budget $(1) $(WORK) && $(BIN)/hwprof fit $(WORK)
RANDOM_WINNER := $(BENCH_WORK)/stereo/stereo-0/winner-of-a-random-search.onnx

.PHONY: $(BENCHMARKS:%=bench-%)
$(BENCHMARKS:%=bench-%): $(VENV)/.installed-bench

bench-real: $(REAL)/.exported
	$(RUN)/real_models.py $(WORK) --device cpu --collect 10m --exports $(REAL)/exports --shipped $(REAL)/shipped
bench-real-ort: $(REAL)/.exported
	$(RUN)/real_models.py $(WORK) --device ort --collect 10m --exports $(REAL)/exports --shipped $(REAL)/shipped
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
	$(call PROFILE,5m) && $(RUN)/stereo.py $(KITTI) --middlebury $(DATA)/stereo/middlebury $(WORK)
bench-scenarios:
	$(call PROFILE,5m) && $(RUN)/scenarios.py $(KITTI) --only scenarios $(WORK)
bench-refinements: $(RANDOM_WINNER)
	$(RUN)/scenarios.py $(KITTI) --only refinements --model $(RANDOM_WINNER) $(WORK)
bench-rcnet:
	$(call PROFILE,5m) && $(RUN)/rcnet.py $(DATA)/cifar100/ten_classes.npz $(WORK)
bench-strategies:
	$(RUN)/nas_bench_macro.py $(wildcard $(DATA)/latency/nas-bench-macro/*.json*)
bench-greedy:
	$(RUN)/greedy.py
bench-workers:
	$(call PROFILE,1m) && $(RUN)/workers.py $(WORK)
bench-public:
	$(RUN)/imported.py $(DATA)/latency
bench-ncs2:
	$(BIN)/hwprof devices --setup ncs2 && $(RUN)/ncs2_compiler.py
bench-zynq:
	$(RUN)/zynq.py --predictor
bench-zynq-stereo: $(RANDOM_WINNER)
	$(RUN)/zynq.py --stereo $(RANDOM_WINNER) $(KITTI) --frames 150 152 155
bench-kills:
	$(call PROFILE,1m) && $(RUN)/kills.py $(WORK)
bench-report:
	$(call PROFILE,1m) && $(RUN)/report.py $(WORK)
bench-install:
	$(RUN)/install.py

$(RANDOM_WINNER):
	$(MAKE) bench-stereo

$(REAL)/.exported:
	$(EXPORT_PYTHON) benchmarks/real/export.py held-out $(REAL)/exports
	$(EXPORT_PYTHON) benchmarks/real/shipped_files.py $(REAL)/shipped
	touch $@
