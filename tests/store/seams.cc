#include "tests/store/seams.h"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>

namespace casement::store::test {
namespace {

thread_local size_t allocations = 0;

int sync_through(int (*real)(int), int fd) {
  const int error = seams().on_sync ? seams().on_sync(fd) : 0;
  if (error == 0) return real(fd);
  errno = error;
  return -1;
}

}  // namespace

Seams& seams() {
  static Seams instance;
  return instance;
}

void reset_seams() {
  seams().on_sync = nullptr;
  seams().longest_transfer = SIZE_MAX;
  seams().no_kernel_handles = false;
}

size_t allocations_of_this_thread() { return allocations; }

// NOLINTBEGIN(readability-identifier-naming): the linker prescribes these names
extern "C" {
int __real_fsync(int fd);
int __real_fdatasync(int fd);
int __real_syncfs(int fd);
ssize_t __real_pwrite(int fd, const void* data, size_t size, off_t offset);
ssize_t __real_pread(int fd, void* data, size_t size, off_t offset);
ssize_t __real_getdents64(int fd, void* into, size_t size);
int __real_name_to_handle_at(int at, const char* name, file_handle* handle, int* mount, int flags);
void* __real__Znwm(size_t size);

int __wrap_fsync(int fd) { return sync_through(__real_fsync, fd); }
int __wrap_fdatasync(int fd) { return sync_through(__real_fdatasync, fd); }
int __wrap_syncfs(int fd) { return sync_through(__real_syncfs, fd); }

ssize_t __wrap_pwrite(int fd, const void* data, size_t size, off_t offset) {
  return __real_pwrite(fd, data, std::min(size, seams().longest_transfer.load()), offset);
}

ssize_t __wrap_pread(int fd, void* data, size_t size, off_t offset) {
  return __real_pread(fd, data, std::min(size, seams().longest_transfer.load()), offset);
}

ssize_t __wrap_getdents64(int fd, void* into, size_t size) {
  ++seams().directory_reads;
  return __real_getdents64(fd, into, size);
}

int __wrap_name_to_handle_at(int at, const char* name, file_handle* handle, int* mount, int flags) {
  if (!seams().no_kernel_handles) return __real_name_to_handle_at(at, name, handle, mount, flags);
  errno = EOPNOTSUPP;
  return -1;
}

void* __wrap__Znwm(size_t size) {
  ++allocations;
  return __real__Znwm(size);
}
}
// NOLINTEND(readability-identifier-naming)

}  // namespace casement::store::test
