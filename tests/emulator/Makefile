# The libraries that only the tests use. tests/backends.py builds them when it first needs them.
ROOT := ../..
OUT = $(ROOT)/build/tests
# One spelling, or the lists of headers would name other targets and leave stale objects.
override OUT := $(abspath $(OUT))
OPTIONS ?= -O1
FLAGS := -std=c++20 -fPIC -fvisibility=hidden -fno-math-errno -I$(ROOT)/csrc \
	-Wall -Wextra -Wshadow -Werror -MMD $(OPTIONS)

CPU := $(notdir $(wildcard $(ROOT)/csrc/cpu/*.cpp))
CUDA := $(notdir $(wildcard $(ROOT)/csrc/cuda/*.cu)) fibers.cpp runtime.cpp
EMULATE := -I. -Wno-unknown-pragmas -fno-strict-aliasing -fcf-protection=none

# $(1): the library's name; $(2): its sources; $(3): their folder; $(4): its flags.
define library
$(1): $(OUT)/libflowrecon_$(1).so
$(OUT)/libflowrecon_$(1).so: $(2:%=$(OUT)/$(1)/%.o)
	$(CXX) -shared $(OPTIONS) $$^ -o $$@.part && mv $$@.part $$@
$(OUT)/$(1)/%.o: $(ROOT)/csrc/$(3)/% $(if $(filter cpu,$(3)),$(OUT)/$(1)/precompiled.h.gch)
	@mkdir -p $$(@D)
	$(CXX) $(FLAGS) $(4) $$(patsubst %.gch,-include %,$$(filter %.gch,$$^)) -x c++ -c $$< -o $$@
$(OUT)/$(1)/precompiled.h.gch: $(ROOT)/csrc/cpu/precompiled.h
	@mkdir -p $$(@D)
	cp $$< $$(@D)
	$(CXX) $(FLAGS) $(4) -x c++-header $$< -o $$@
.PHONY: $(1)
endef

$(eval $(call library,emulated,$(CUDA),cuda,$(EMULATE)))
$(eval $(call library,wide,$(CPU),cpu,-DFR_VECTOR_BYTES=64 -Wno-psabi))
$(eval $(call library,baseline,$(CPU),cpu,))
$(eval $(call library,avx2,$(CPU),cpu,-mavx2 -mfma))
$(eval $(call library,avx512,$(CPU),cpu,-mfma -mavx512f -mavx512vl -mavx512bw -mavx512dq))

$(OUT)/emulated/%.o: %
	@mkdir -p $(@D)
	$(CXX) $(FLAGS) $(EMULATE) -c $< -o $@

# The lists of an earlier build may name a header that has since been renamed.
$(ROOT)/csrc/%.h: ;
$(ROOT)/csrc/%.cuh: ;

-include $(wildcard $(OUT)/*/*.d)
