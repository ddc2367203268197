// The trace format: where live files go when the trace folder is on a network file system, on which mapped
// pages are slow and unseen by other hosts.
//
//   BASE/gputrace-UID/HASH/run-ID/      the live folder; HASH is of the host's name and the run folder's path
//     destination                       a symbolic link to the run folder
//   TRACE/run-ID/
//     copy-HOST                         has the live folder's path, until the last copy has been made
//     PID-IMAGE.gpt.zst                 a CopyNote, and then the file as one Zstandard frame
#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

namespace gputrace::format {

inline constexpr char kLocalVariable[] = "GPUTRACE_LOCAL";  // a BASE to use in any case, or "off"
inline constexpr const char* kLocalBases[] = {"/tmp", "/var/tmp", "/dev/shm"};
inline constexpr char kLocalPrefix[] = "gputrace-";
inline constexpr char kDestinationLink[] = "destination";
inline constexpr char kCopyMarker[] = "copy-";
inline constexpr char kCompressedSuffix[] = ".zst";

// A frame that Zstandard skips.
struct CopyNote {
    uint32_t magic = 0x184d2a57;
    uint32_t size = 16;
    uint64_t alive_ns = 0;    // on its host's monotonic clock, when the process was last seen; or 0
    uint64_t is_running = 0;  // read it as of that moment, as a packed trace is
};

// By statfs's f_type.
constexpr bool is_network_file_system(uint64_t type) {
    constexpr uint32_t kTypes[] = {
        0x6969,      // NFS
        0x0bd00bd0,  // Lustre
        0x47504653,  // GPFS
        0x19830326,  // BeeGFS
        0x00c36400,  // Ceph
        0x18031977,  // WekaFS
        0xaad7aaea,  // PanFS
        0x20030528,  // OrangeFS
        0x5346414f,  // AFS
        0xff534d42,  // CIFS
        0xfe534d42,  // SMB 2
        0x01021997,  // 9P
        0x65735546,  // FUSE: object stores, Gluster, sshfs
    };
    return std::ranges::count(kTypes, uint32_t(type)) != 0;
}

// FNV-1a. It is the same for "/a/./b/" and "/a//b".
constexpr uint64_t live_folder_hash(std::string_view host, std::string_view run_folder) {
    uint64_t hash = 0xcbf29ce484222325;
    const auto add = [&](char c) { hash = (hash ^ uint8_t(c)) * 0x100000001b3; };
    for (const char c : host) add(c);
    for (size_t i = 0; i < run_folder.size(); ++i) {
        const bool ends_name = i + 1 == run_folder.size() || run_folder[i + 1] == '/';
        const bool is_empty =
            run_folder[i] == '/' || (run_folder[i] == '.' && i != 0 && run_folder[i - 1] == '/');
        const bool starts_dot = run_folder[i] == '/' && i + 1 < run_folder.size() && run_folder[i + 1] == '.';
        if (!(is_empty && ends_name) && !starts_dot) add(run_folder[i]);
    }
    return hash;
}

}  // namespace gputrace::format
