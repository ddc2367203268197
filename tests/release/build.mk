# Tries what `make dist` builds, on older systems, and the other ways to build. See test_release.py.

.PHONY: test-release
test-release: deps dist
	$(VENV)/pytest --build=$(BUILD) -q tests/release
