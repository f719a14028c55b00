#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>

#include "store/descriptor_cache.h"
#include "store/open_file.h"

namespace casement::store {

// The process's open files, one object for each inode. Any thread may use it.
class Files : Pinned {
 public:
  // Keeps at most `capacity` idle descriptors; 0 takes a share of RLIMIT_NOFILE.
  explicit Files(size_t capacity = 0);

  // Differs at each start, and whenever unstable data may have been lost.
  uint64_t write_verifier() const { return verifier_; }
  // Closes idle descriptors, for a caller that met EMFILE. False if there were none.
  bool shed() { return cache_.shed(); }

  // The rest is for the store itself.
  std::shared_ptr<OpenFile> share(const Attributes& raw);
  DescriptorCache& cache() { return cache_; }

  // Blocks to free a descriptor. False if none can be freed now.
  bool make_room();
  // The same, but pauses if none can.
  void wait_for_room();
  // Takes back the spare descriptors that make_room() gave up.
  void refill_spares();
  // Blocks until a descriptor is free, for work that cannot be given up and started again.
  Result<Fd> open_patiently(const std::function<Result<Fd>()>& open);

 private:
  friend class OpenFile;
  void forget(const InodeKey& key);
  void note_loss(const InodeKey& key, int error);
  void note_rewritten(const InodeKey& key);

  std::atomic<uint64_t> verifier_;
  std::mutex mutex_;
  std::map<InodeKey, std::weak_ptr<OpenFile>> open_;
  std::map<InodeKey, int> unrepaired_errors_;
  std::vector<Fd> spares_;
  DescriptorCache cache_;
};

inline constexpr auto kShortagePause = std::chrono::milliseconds(5);

}  // namespace casement::store
