#include "nfsd/budget.h"

#include <sys/resource.h>

#include <algorithm>

namespace casement::nfsd {

// docs/nfs.md has these shares and costs as a table.
Budget Budget::within(size_t bytes) {
  const auto lower = [bytes](size_t& limit, size_t percent, size_t bytes_each) {
    limit = std::min(limit, std::max(bytes, kLeastBytes) / 100 * percent / bytes_each);
  };
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  Budget budget{.descriptors = std::min(files.rlim_cur / 2, 48 * kKiB)};
  lower(budget.descriptors, 8, 400);
  lower(budget.change_counts, 4, 112);
  lower(budget.nfs4.max_clients, 10, 6 * kKiB);
  lower(budget.nfs4.max_slots, 24, 3584);
  lower(budget.nfs4.max_holdings, 34, 2560);
  lower(budget.nfs4.max_notices, 1, 1280);
  lower(budget.locks.locks, 12, 2 * kKiB);
  lower(budget.locks.waiters, 2, 3 * kKiB);
  lower(budget.nlm.max_hosts, 2, 2560);
  lower(budget.nlm.max_blocked, 2, 2 * kKiB);
  lower(budget.nlm.max_shares, 1, kKiB);
  // One client must leave room for others.
  const auto halve = [](size_t& each, size_t all) { each = std::min(each, all / 2); };
  halve(budget.nfs4.max_holdings_per_client, budget.nfs4.max_holdings);
  halve(budget.locks.locks_per_client, budget.locks.locks);
  halve(budget.locks.waiters_per_client, budget.locks.waiters);
  return budget;
}

}  // namespace casement::nfsd
