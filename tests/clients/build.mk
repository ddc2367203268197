# Tests with NVIDIA's real libraries and real clients of CUDA, which need no GPU. See README.md.

CLIENTS_DIR   := $(BUILD)/clients
REAL_RUNTIMES := $(CURDIR)/.deps/clients/runtimes

real_cudart_folder_11 := $(REAL_RUNTIMES)/nvidia-cuda-runtime-cu11/nvidia/cuda_runtime/lib
real_cudart_folder_12 := $(REAL_RUNTIMES)/nvidia-cuda-runtime-cu12/nvidia/cuda_runtime/lib
real_cudart_folder_13 := $(REAL_RUNTIMES)/nvidia-cuda-runtime/nvidia/cu13/lib
# How to link each real runtime. $(1) is its major version.
link_shared_cudart = $(real_cudart_folder_$(1))/libcudart.so.$(1:11=11.0) -Wl,-rpath,$(real_cudart_folder_$(1))
link_static_cudart = $(real_cudart_folder_$(1))/libcudart_static.a -lrt -ldl -pthread
link_real_cudart   = $(call link_$(word 1,$(subst -, ,$(1)))_cudart,$(word 2,$(subst -, ,$(1))))

CLIENT_FLAGS    = -std=c++20 -O2 -g $(WARNINGS) $(CUDA_FLAGS)
RUNTIME_USERS  := $(addprefix $(CLIENTS_DIR)/,shared-11 shared-12 shared-13 static-12 static-13)
CLIENT_TOOLS   := $(addprefix $(CLIENTS_DIR)/,look_up load_plugins create_handle)

$(CLIENT_TOOLS): $(CLIENTS_DIR)/%: tests/clients/programs/%.cpp
	@mkdir -p $(@D)
	$(CXX) $(CLIENT_FLAGS) $< -ldl -o $@
$(RUNTIME_USERS): $(CLIENTS_DIR)/%: tests/clients/programs/use_runtime.cpp scripts/requirements-runtimes.txt
	@mkdir -p $(@D)
	$(CXX) $(CLIENT_FLAGS) $< $(call link_real_cudart,$*) -o $@
$(RUNTIME_USERS:=.so): $(CLIENTS_DIR)/%.so: tests/clients/programs/use_runtime.cpp scripts/requirements-runtimes.txt
	@mkdir -p $(@D)
	$(CXX) $(CLIENT_FLAGS) -shared -fPIC $< $(call link_real_cudart,$*) -o $@

$(CLIENTS_DIR)/device_code: tests/clients/programs/device_code.cpp $(BUILD)/obj/analyzer/symbols/fatbin.o
	@mkdir -p $(@D)
	$(CXX) $(CLIENT_FLAGS) -I. $^ -lelf -o $@
client-programs: $(CLIENTS_DIR)/device_code

.PHONY: client-programs test-clients test-clients-light
client-programs: $(CLIENT_TOOLS) $(RUNTIME_USERS) $(RUNTIME_USERS:=.so) $(SIMULATED) \
                 $(BUILD)/scenarios/ranks $(BUILD)/scenarios/compared

# $(1) is what to fetch, and $(2) the tests.
define run_client_tests
	@scripts/fetch-clients.sh $(1)
	+@$(MAKE) -s -j$(JOBS) WERROR=-Werror all client-programs
	$(VENV)/pytest --build=$(BUILD) -n $(JOBS) -q $(2)
endef

test-clients: deps
	@scripts/fetch-profilers.sh
	$(call run_client_tests,all,tests/clients)
test-clients-light: deps
	$(call run_client_tests,light,tests/clients/test_variants.py tests/clients/test_runtimes.py)
