// Streams, and the work that is put on them.
#pragma once

#include "tests/simulated/driver/call.h"

namespace simulated {

// Turns a caller's handle, which may name a default stream, into the stream itself.
CUresult resolve(const Call& call, CUstream& stream);
// The same, and applies the rules of capture to a stream that is about to be used.
CUresult resolve_for_work(const Call& call, CUstream& stream);

// Does the work, or makes it a node if the resolved stream is capturing.
CUresult perform(CUstream stream, const Work& work);
// Both of the above.
CUresult submit(const Call& call, CUstream stream, const Work& work);

void destroy_streams_and_events_of(CUcontext context);

}  // namespace simulated
