#include "core/disk.h"

#include <fcntl.h>
#include <liburing.h>

#include "core/ring.h"
#include "core/workers.h"

namespace casement::disk {
namespace {

// Runs `prepare`'s request on the ring if there is one, else `call` on a worker.
template <class T, class Prepare, class Call>
Task<Result<T>> perform(uint64_t offset, Prepare prepare, Call call) {
  // io_uring would take an offset of -1 to mean the descriptor's own position.
  if (offset > INT64_MAX) co_return fail(EINVAL);
  int64_t result = 0;
  if (Ring* ring = Loop::current().ring()) {
    io_uring_sqe request{};
    prepare(&request);
    result = co_await ring->execute(request);
  } else {
    result = co_await offload([&]() -> int64_t {
      const int64_t count = call();
      return count < 0 ? -errno : count;
    });
  }
  if (result < 0) co_return fail(static_cast<int>(-result));
  if constexpr (std::is_void_v<T>) {
    co_return Result<>();
  } else {
    co_return static_cast<T>(result);
  }
}

}  // namespace

Task<Result<size_t>> read(int fd, Bytes into, uint64_t offset) {
  return perform<size_t>(
      offset,
      [=](io_uring_sqe* request) {
        io_uring_prep_read(request, fd, into.data(), static_cast<unsigned>(into.size()), offset);
      },
      [=] { return pread(fd, into.data(), into.size(), static_cast<off_t>(offset)); });
}

Task<Result<size_t>> write(int fd, ConstBytes data, uint64_t offset) {
  return perform<size_t>(
      offset,
      [=](io_uring_sqe* request) {
        io_uring_prep_write(request, fd, data.data(), static_cast<unsigned>(data.size()), offset);
      },
      [=] { return pwrite(fd, data.data(), data.size(), static_cast<off_t>(offset)); });
}

Task<Result<>> sync(int fd, Sync what) {
  return perform<void>(
      0,
      [=](io_uring_sqe* request) {
        io_uring_prep_fsync(request, fd, what == Sync::kData ? IORING_FSYNC_DATASYNC : 0);
      },
      [=] { return what == Sync::kData ? fdatasync(fd) : fsync(fd); });
}

Task<Result<>> fallocate(int fd, int mode, uint64_t offset, uint64_t length) {
  const auto start = static_cast<off_t>(offset);
  const auto bytes = static_cast<off_t>(length);
  return perform<void>(
      offset,
      [=](io_uring_sqe* request) { io_uring_prep_fallocate(request, fd, mode, start, bytes); },
      [=] { return ::fallocate(fd, mode, start, bytes); });
}

}  // namespace casement::disk
