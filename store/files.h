#pragma once

#include <cstdint>

#include "core/handles.h"

namespace casement::store {

// The process's open files, one object for each inode. Any thread may use it.
class Files : Pinned {
 public:
  // Keeps at most `capacity` idle descriptors; 0 takes a share of RLIMIT_NOFILE.
  explicit Files(size_t capacity = 0);
  ~Files();

  // Differs at each start, and whenever unstable data may have been lost.
  uint64_t write_verifier() const;
  // Closes idle descriptors, for a caller that met EMFILE. False if there were none.
  bool shed();
};

}  // namespace casement::store
