#!/usr/bin/env bash
# Usage: check-deps.sh [build|test|lint|dist|viewers|fuzz]...   (default: build test)
# Lists missing dependencies and fails; silent if there are none. Installs nothing.
set -euo pipefail
# shellcheck source-path=SCRIPTDIR source=requirements.sh
source "$(dirname "${BASH_SOURCE[0]}")/requirements.sh"

select_groups "$@"
all_present && exit 0
{
  echo "gputrace needs these and cannot find them:"
  list_missing
  echo "To install them, run \`make deps\`"
} >&2
exit 1
