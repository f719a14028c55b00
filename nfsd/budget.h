#pragma once

#include "nfsd/locks/table.h"
#include "nfsd/nlm/lock_program.h"
#include "nfsd/v4/options.h"

namespace casement::nfsd {

// The limits of everything in the NFS server and the store that grows with use.
struct Budget {
  // Below this, the limits would refuse an ordinary client.
  static constexpr size_t kLeastBytes = 8 * kMiB;
  // Besides the budget: an export's table of places, its fewest change counts, and SQLite's caches.
  static constexpr size_t kBytesPerExport = 4 * kMiB;

  // Limits whose entries fit `bytes` when all are reached at once, with the longest names that the
  // protocols allow. None is above its default.
  static Budget within(size_t bytes);

  size_t descriptors = 0;                              // for store::Files
  size_t change_counts = store::kDefaultChangeCounts;  // for Exports
  locks::TableLimits locks;
  v4::Options nfs4;
  nlm::Options nlm;
};

}  // namespace casement::nfsd
