// Preloaded, this takes a program's flushes out. It refuses io_uring, which could flush unseen.
#include <cerrno>

struct io_uring;

extern "C" {
int fsync(int /*fd*/) { return 0; }
int fdatasync(int /*fd*/) { return 0; }
int syncfs(int /*fd*/) { return 0; }
int io_uring_queue_init(unsigned /*entries*/, io_uring* /*ring*/, unsigned /*flags*/) {
  return -ENOSYS;
}
}
