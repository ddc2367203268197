# nvprof's files give functions by number, and CUPTI's headers have their names.

CUPTI_NAMES := $(addprefix $(BUILD)/generated/cupti_,runtime_cbid.inc driver_cbid.inc)
CUPTI_READERS := $(addsuffix /analyzer/profiles/nvprof_file.o,$(BUILD)/obj $(BUILD)/fuzz/obj) run-lint

$(CUPTI_READERS): $(CUPTI_NAMES)
$(CUPTI_READERS): ANALYZER_FLAGS += -isystem$(BUILD)/generated

$(CUPTI_NAMES): $(BUILD)/generated/%.inc: | check-deps
	@mkdir -p $(@D)
	sed -nE 's/^ *CUPTI_[A-Z]+_TRACE_CBID_(_*cu[A-Za-z0-9_]+) *= *([0-9]+).*/{\2, "\1"},/p' \
	    "$$(scripts/cuda-include.sh)/$*.h" >$@
