// The rules of stream capture. Each forbid_ function invalidates the captures that the call would break,
// and returns the error that the call then gets.
#pragma once

#include "tests/simulated/driver/call.h"

namespace simulated {

// What cuThreadExchangeStreamCaptureMode's documentation calls potentially unsafe, such as cuMemAlloc.
CUresult forbid_unsafe_call();
CUresult forbid_on(CUstream stream);
CUresult forbid_while_capturing_in(CUcontext context);
CUresult forbid_legacy_stream(CUcontext context);

CUresult join_capture(CUstream stream, Capture* capture);
void leave_capture(CUstream stream);

}  // namespace simulated
