# make          build/lib/libgputrace.so and build/bin/gputrace; installs nothing
# make deps     install what the build and the tests need
# make demo     set up, build, and explain a hang and a leak
# make test     set up, build, and run the unit and end-to-end tests
# make test-clients, make test-gpu    the other CUDA tiers; see docs/cuda.md
# make test-pythons    the tests of Python on every other version that is supported
# make test-viewers    the report page in Chromium, and the export in Perfetto
# make test-soak, make test-fuzz, make fuzz    the long tests; see docs/no-harm.md
# make bench    what the recorder costs, as ratios
# make lint     formatting and static checks; `make format` fixes the former
# make install  into PREFIX (/usr/local), under DESTDIR; `make uninstall` undoes it
# make dist     a wheel and a relocatable tarball for glibc 2.28, in build/dist; `make test-release` tries them

VERSION := 0.1.0
BUILD   ?= build
DIST    ?= $(BUILD)/dist
PREFIX  ?= /usr/local
VENV    := .deps/venv/bin
JOBS    ?= $(shell nproc)
# End-to-end tests spend most of their time waiting for their jobs to stall.
WORKERS ?= $(shell echo $$(($(JOBS) * 3 / 2)))

CFLAGS   ?= -O2 -g
# Line tables only: full debug information adds two thirds to the time of a build.
CXXFLAGS ?= -O2 -g1
# `make test` makes these errors. A plain build does not, so a newer compiler cannot break it.
WARNINGS := -Wall -Wextra -Wshadow $(WERROR)
COMPILE   = $(CXX) -std=c++20 -I. $(WARNINGS) $(CPPFLAGS) $(CXXFLAGS) -MMD -MP

package_flags = $(filter-out -isystem/usr/include,$(patsubst -I%,-isystem%,$(shell pkg-config --cflags $(1) 2>/dev/null)))
CUDA_FLAGS := $(addprefix -isystem,$(filter-out /usr/include,$(shell scripts/cuda-include.sh)))

SHIM             := $(BUILD)/lib/libgputrace.so
SHIM_SOURCES     := $(wildcard shim/*.cpp shim/*/*.cpp interposers/*.cpp interposers/*/*.cpp)
SHIM_OBJECTS     := $(SHIM_SOURCES:%.cpp=$(BUILD)/obj/%.o)
# No exceptions, so no C++ runtime, but unwind tables, so that cancellation passes through the hooks. Not
# marked for shadow stacks, which the vfork hook would break. No assertions, which need libstdc++.
SHIM_FLAGS       := -fPIC -fvisibility=hidden -fno-exceptions -fno-rtti -fno-threadsafe-statics \
                    -fasynchronous-unwind-tables -fno-omit-frame-pointer -fcf-protection=none -fno-lto \
                    -U_FORTIFY_SOURCE -U_GLIBCXX_ASSERTIONS $(CUDA_FLAGS)

ANALYZER         := $(BUILD)/bin/gputrace
ANALYZER_SOURCES := $(wildcard analyzer/*/*.cpp)
ANALYZER_OBJECTS := $(ANALYZER_SOURCES:%.cpp=$(BUILD)/obj/%.o)
ANALYZER_FLAGS   := $(call package_flags,libdw) $(call package_flags,fmt) $(call package_flags,CLI11) \
                    $(call package_flags,nlohmann_json) $(call package_flags,spdlog) \
                    $(call package_flags,libzstd) $(call package_flags,sqlite3) -DGPUTRACE_VERSION=$(VERSION)
ANALYZER_LIBS     = $(shell pkg-config --libs libdw libelf spdlog fmt libzstd sqlite3) -ldl -pthread
# PRECOMPILE=1 takes a quarter off a whole build, but defeats a compiler cache.
PRECOMPILED      := $(if $(PRECOMPILE),$(BUILD)/obj/precompiled.h)

.PHONY: all check-deps deps demo test test-pythons test-pythons-light test-viewers viewer-deps bench lint format install uninstall bundle packages dist clean
.DELETE_ON_ERROR:

all: $(SHIM) $(ANALYZER)

check-deps:
	@CXX='$(CXX)' CPPFLAGS='$(CPPFLAGS)' scripts/check-deps.sh build

$(SHIM_OBJECTS): $(BUILD)/obj/%.o: %.cpp | check-deps
	@mkdir -p $(@D)
	$(COMPILE) $(SHIM_FLAGS) -c $< -o $@

# Linked as C, with every symbol resolved at load: lazy binding would run the loader inside a hook.
$(SHIM): $(SHIM_OBJECTS) interposers/exports.map
	@mkdir -p $(@D)
	$(CC) -shared $(LDFLAGS) -Wl,-soname,libgputrace.so,--version-script=interposers/exports.map \
	    -Wl,-z,now,-z,defs,-z,nodelete,-z,noexecstack,--build-id $(SHIM_OBJECTS) -pthread \
	    -Wl,--push-state,--no-as-needed -ldl -Wl,--pop-state -o $@

$(ANALYZER_OBJECTS): $(BUILD)/obj/%.o: %.cpp | check-deps $(PRECOMPILED:=.gch)
	@mkdir -p $(@D)
	$(COMPILE) $(ANALYZER_FLAGS) $(addprefix -include ,$(PRECOMPILED)) -c $< -o $@

$(BUILD)/obj/precompiled.h.gch: analyzer/precompiled.h | check-deps
	@mkdir -p $(@D)
	cp $< $(basename $@)
	$(COMPILE) $(ANALYZER_FLAGS) -x c++-header $(basename $@) -o $@

# A bundle's own libraries. An RPATH, since a RUNPATH would yield to a conda environment's LD_LIBRARY_PATH.
$(ANALYZER): $(ANALYZER_OBJECTS)
	@mkdir -p $(@D)
	$(CXX) $(LDFLAGS) $(ANALYZER_LDFLAGS) -Wl,--disable-new-dtags,-rpath,'$$ORIGIN/../lib/gputrace' \
	    $^ $(ANALYZER_LIBS) -o $@

-include $(wildcard analyzer/*/build.mk) tests/build.mk

deps:
	@scripts/deps.sh build test

# These start make again, since what it finds depends on what has just been installed.
demo:
	@scripts/deps.sh build
	@$(MAKE) -s -j$(JOBS) PRECOMPILE=1 all $(DEMO_PROGRAMS)
	@scripts/demo.sh $(BUILD)

test: deps
	@$(MAKE) -s -j$(JOBS) PRECOMPILE=1 WERROR=-Werror all test-programs
	$(UNIT_TESTS)
	$(VENV)/pytest --build=$(BUILD) -n $(WORKERS) -q tests/end_to_end

# $(1) is which interpreters, and $(2) the tests.
define run_on_pythons
	+@$(MAKE) -s -j$(JOBS) PRECOMPILE=1 WERROR=-Werror all test-programs
	pythons=$$(scripts/fetch-pythons.sh $(1)) && \
	    PYTHONS=$$pythons $(VENV)/pytest --build=$(BUILD) -n $(WORKERS) -q -k python-3 $(2)
endef

test-pythons: deps
	$(call run_on_pythons,,tests/end_to_end)
test-pythons-light: deps
	$(call run_on_pythons,3.12 3.14t,tests/end_to_end/test_python.py tests/end_to_end/test_parallel_python.py)

test-viewers: deps viewer-deps
	@$(MAKE) -s -j$(JOBS) PRECOMPILE=1 WERROR=-Werror all $(EXAMPLES) \
	    $(addprefix $(BUILD)/scenarios/,crashes limits ranks injected_tool.so)
	$(VENV)/pytest --build=$(BUILD) -n $(JOBS) -q tests/clients/test_browser.py tests/clients/test_perfetto.py

# That target runs the viewers' tests too.
test-clients: viewer-deps
viewer-deps:
	@scripts/deps.sh viewers

bench: deps
	@$(MAKE) -s -j$(JOBS) all bench-programs
	python3 tests/bench/run.py $(BUILD)

lint:
	@scripts/deps.sh build test lint
	@$(MAKE) -s run-lint

.PHONY: run-lint
run-lint:
	SHIM_FLAGS='$(SHIM_FLAGS)' OTHER_FLAGS='$(ANALYZER_FLAGS) $(TEST_FLAGS)' JOBS=$(JOBS) scripts/lint.sh

format:
	@scripts/deps.sh lint
	scripts/lint.sh --fix

# Some shells leave the tilde in PREFIX=~/.local.
DESTINATION = $(DESTDIR)$(if $(filter ~ ~/%,$(firstword $(PREFIX))),$(HOME)$(patsubst ~%,%,$(PREFIX)),$(PREFIX))

install: all
	scripts/install.sh $(BUILD) '$(DESTINATION)'
	@[ -n '$(DESTDIR)' ] || scripts/announce-install.sh '$(DESTINATION)'

uninstall:
	scripts/install.sh --remove '$(DESTINATION)'
	@[ -n '$(DESTDIR)' ] || [ "$$(id -u)" != 0 ] || /sbin/ldconfig

bundle: all
	CXX='$(CXX)' scripts/bundle.sh $(BUILD)

packages: bundle
	scripts/package.sh $(BUILD) $(VERSION) $(DIST)

dist:
	@scripts/dist.sh $(BUILD) $(JOBS)

clean:
	rm -rf $(BUILD)

-include $(SHIM_OBJECTS:.o=.d) $(ANALYZER_OBJECTS:.o=.d)
