#pragma once

#include <array>
#include <atomic>
#include <mutex>

namespace casement::nfsd::v4 {

// A lock for many readers and few writers. A reader takes only its thread's part, which touches no
// memory that readers on other loops use. A writer takes every part.
class SplitMutex {
 public:
  void lock() {
    for (Part& part : parts_) part.mutex.lock();
  }
  void unlock() {
    for (Part& part : parts_) part.mutex.unlock();
  }
  std::mutex& own_part() {
    static std::atomic<size_t> threads = 0;
    thread_local const size_t thread = threads++;
    return parts_[thread % parts_.size()].mutex;
  }

 private:
  struct alignas(64) Part {
    std::mutex mutex;
  };
  std::array<Part, 8> parts_;
};

}  // namespace casement::nfsd::v4
