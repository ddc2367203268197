// Catch2 3 ignores this, and links its own main.
#define CATCH_CONFIG_MAIN
#include "tests/unit/catch.h"
