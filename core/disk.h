#pragma once

#include <cstdint>

#include "core/bytes.h"
#include "core/result.h"
#include "core/task.h"

// File system calls that do not block the loop: on io_uring, or on workers where that is refused.
// Each is one system call, so reads and writes may be short.
namespace casement::disk {

enum class Sync : uint8_t { kData, kDataAndMetadata };

Task<Result<size_t>> read(int fd, Bytes into, uint64_t offset);
Task<Result<size_t>> write(int fd, ConstBytes data, uint64_t offset);
Task<Result<>> sync(int fd, Sync what);
Task<Result<>> fallocate(int fd, int mode, uint64_t offset, uint64_t length);

}  // namespace casement::disk
