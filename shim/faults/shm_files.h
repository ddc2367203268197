// What has filled /dev/shm. A file that was written, or that another job has left, is in no timeline.
#pragma once

namespace gputrace::shim {

// Files that are older are none of its doing.
void note_start_of_program();

// After a failure for want of room there. Only the first call of a process looks.
void note_shm_files();

void restart_shm_files_after_fork();

}  // namespace gputrace::shim
