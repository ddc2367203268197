# The simulated driver and the stand-ins for the libraries above it. See README.md.

SIMULATED_DIR := $(BUILD)/simulated
SIMULATED_OBJ := $(BUILD)/obj/tests/simulated

simulated_objects  = $(patsubst %.cpp,$(BUILD)/obj/%.o,$(wildcard tests/simulated/$(1)/*.cpp))
SIMULATED_DRIVER  := $(call simulated_objects,driver)
SIMULATED_RUNTIME := $(call simulated_objects,runtime)
SIMULATED_OBJECTS := $(SIMULATED_DRIVER) $(SIMULATED_RUNTIME) $(call simulated_objects,libraries) \
                     $(call simulated_objects,nccl)

SIMULATED_CUDARTS   := $(addprefix $(SIMULATED_DIR)/,libcudart.so.12 libcudart.so.13)
SIMULATED_LIBRARIES := $(addprefix $(SIMULATED_DIR)/,libcublas.so.13 libcublasLt.so.13 libcudnn.so.9 libnccl.so.2)
SIMULATED_LINKS     := $(addprefix $(SIMULATED_DIR)/,libcuda.so libcudart.so libcublas.so libcublasLt.so libcudnn.so)
SIMULATED := $(SIMULATED_DIR)/libcuda.so.1 $(SIMULATED_DIR)/libcudart_static.a $(SIMULATED_CUDARTS) \
             $(SIMULATED_LIBRARIES) $(SIMULATED_LINKS)

.PHONY: simulated
simulated: $(SIMULATED)

$(SIMULATED_OBJECTS): $(BUILD)/obj/%.o: %.cpp | check-deps
	@mkdir -p $(@D)
	$(COMPILE) -fPIC -fno-semantic-interposition -fno-exceptions $(CUDA_FLAGS) -c $< -o $@

$(SIMULATED_OBJ)/runtime/version12.o: tests/simulated/runtime/version.cpp | check-deps
	@mkdir -p $(@D)
	$(COMPILE) -fPIC -DRUNTIME_VERSION=12080 $(CUDA_FLAGS) -c $< -o $@

STAYS_LOADED = -Wl,-z,nodelete

# $(1) is the symbol version, if any, and $(2) the pattern of the names to export.
define link_simulated
	@mkdir -p $(@D)
	@echo '$(1) { global: $(2); local: *; };' > $(SIMULATED_OBJ)/$(@F).map
	$(CXX) -shared $(LDFLAGS) -Wl,-soname,$(@F),--version-script=$(SIMULATED_OBJ)/$(@F).map \
	    $(STAYS_LOADED) -Wl,-Bsymbolic,-z,defs,--as-needed,-rpath,'$$ORIGIN' $^ -pthread -ldl -o $@
endef

$(SIMULATED_DIR)/libcuda.so.1: $(SIMULATED_DRIVER)
	$(call link_simulated,,cu[A-Z]*)
$(SIMULATED_DIR)/libcudart.so.13: $(SIMULATED_RUNTIME)
$(SIMULATED_DIR)/libcudart.so.12: $(SIMULATED_RUNTIME:%/version.o=%/version12.o)
$(SIMULATED_CUDARTS):
	$(call link_simulated,$(@F),cuda[A-Z]*; __cuda*)
$(SIMULATED_DIR)/libcudart_static.a: $(SIMULATED_RUNTIME)
	@mkdir -p $(@D)
	rm -f $@ && $(AR) rcs $@ $^

# Like the real ones, each of these has a private copy of the runtime.
$(SIMULATED_DIR)/libcublas.so.13: $(SIMULATED_OBJ)/libraries/cublas.o $(SIMULATED_DIR)/libcudart_static.a
	$(call link_simulated,$(@F),cublas[A-Z]*)
$(SIMULATED_DIR)/libcublasLt.so.13: $(SIMULATED_OBJ)/libraries/cublas_lt.o $(SIMULATED_DIR)/libcudart_static.a
	$(call link_simulated,$(@F),cublasLt[A-Z]*)
$(SIMULATED_DIR)/libcudnn.so.9: $(SIMULATED_OBJ)/libraries/cudnn.o $(SIMULATED_DIR)/libcudart_static.a
	$(call link_simulated,$(@F),cudnn[A-Z]*)

$(SIMULATED_DIR)/libnccl.so.2: $(call simulated_objects,nccl) $(SIMULATED_DIR)/libcudart_static.a $(SIMULATED_DIR)/libcuda.so.1
	$(call link_simulated,,nccl[A-Z]*)
$(BUILD)/scenarios/ranks: SIMULATED_LIBS += -l:libnccl.so.2

$(SIMULATED_DIR)/libcuda.so: | $(SIMULATED_DIR)/libcuda.so.1
$(SIMULATED_DIR)/libcudnn.so: | $(SIMULATED_DIR)/libcudnn.so.9
$(addprefix $(SIMULATED_DIR)/,libcudart.so libcublas.so libcublasLt.so): %.so: | %.so.13
$(SIMULATED_LINKS):
	ln -sf $(notdir $|) $@

-include $(SIMULATED_OBJECTS:.o=.d)
