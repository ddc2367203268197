#!/usr/bin/env bash
# After `make install`: makes the bare LD_PRELOAD=libgputrace.so work, or says how to.
set -euo pipefail
folder=$1/lib

if [ "$(id -u)" = 0 ]; then /sbin/ldconfig; fi
found=$(LD_TRACE_LOADED_OBJECTS=1 LD_PRELOAD=libgputrace.so /bin/sh 2>/dev/null |
    sed -n 's/^[[:space:]]*libgputrace\.so => \(.*\) (0x.*/\1/p')
if [ "$found" -ef "$folder/libgputrace.so" ]; then
    echo "Installed. Try: LD_PRELOAD=libgputrace.so python train.py"
else
    echo "Installed, but the loader does not look in $folder. \`gputrace run\` works as it is; for the bare"
    echo "LD_PRELOAD=libgputrace.so, add this to your profile:"
    echo "  export LD_LIBRARY_PATH=\"$folder\${LD_LIBRARY_PATH:+:\$LD_LIBRARY_PATH}\""
fi
if ! [ "$(command -v gputrace)" -ef "$1/bin/gputrace" ]; then
    echo "It is not on your PATH yet, or not first:"
    echo "  export PATH=\"$1/bin:\$PATH\""
fi
