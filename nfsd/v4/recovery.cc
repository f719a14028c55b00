#include "nfsd/v4/recovery.h"

#include "core/log.h"
#include "core/workers.h"

namespace casement::nfsd::v4 {

Result<> Recovery::start() {
  // Clients renew at the pace of the lease that they were last told, which may have been longer.
  auto longest = static_cast<uint64_t>(lease_.count());
  TRY(database_.run("UPDATE nfs4_clients SET lease = ?1 WHERE lease < ?1", {longest}));
  TRY(database_.run("SELECT name, lease FROM nfs4_clients", {},
                    [&](const store::Database::Row& row) {
                      listed_.emplace(row.text(0));
                      awaited_.emplace(row.text(0), false);
                      longest = std::max(longest, row.number(1));
                    }));
  if (awaited_.empty()) return {};
  deadline_ = grace_.now() + std::chrono::seconds(longest);
  active_ = true;
  // Only end_if_due() may end it, or NLM could grant a lock that a listed client might reclaim.
  grace_.await_clients(1, std::chrono::years(1));
  log::info("waiting up to {} seconds for NFSv4 clients to reclaim their opens and locks: {} known",
            longest, awaited_.size());
  return {};
}

void Recovery::queue(const std::string& client, bool listed) {
  const bool changed = listed ? listed_.insert(client).second : listed_.erase(client) > 0;
  if (!changed) return;
  changes_[client] = listed;
  unwritten_ = true;
}

void Recovery::remember(const std::string& client) {
  const std::scoped_lock lock(mutex_);
  queue(client, true);
}

void Recovery::forget(const std::string& client) {
  const std::scoped_lock lock(mutex_);
  if (!awaited_.contains(client)) queue(client, false);
}

Task<Result<>> Recovery::flush(const std::string* enough) {
  {
    const std::scoped_lock lock(mutex_);
    if (!unwritten_) co_return {};
  }
  co_return co_await offload([this, enough] { return write_changes(enough); });
}

Result<> Recovery::write_changes(const std::string* enough) {
  const std::scoped_lock in_order(writing_);
  std::unique_lock lock(mutex_);
  auto batch = std::exchange(changes_, {});
  if (batch.empty()) return {};
  lock.unlock();
  const auto written =
      database_.transaction(store::Database::Survives::kPowerLoss, [&]() -> Result<> {
        for (const auto& [client, listed] : batch) {
          const std::string_view name = client;
          TRY(listed ? database_.run("INSERT OR REPLACE INTO nfs4_clients VALUES (?, ?)",
                                     {name, static_cast<uint64_t>(lease_.count())})
                     : database_.run("DELETE FROM nfs4_clients WHERE name = ?", {name}));
        }
        return {};
      });
  lock.lock();
  if (!written) changes_.merge(batch);  // keeps those made since
  unwritten_ = !changes_.empty();
  if (written) return {};
  if (enough != nullptr && listed_.contains(*enough) && !changes_.contains(*enough)) return {};
  log::error(
      "cannot record NFSv4 clients, so their opens fail: {}; check the state directory and its "
      "free space",
      written.error().message());
  return fail(written.error().code);
}

bool Recovery::may_reclaim(const std::string& client) {
  const std::scoped_lock lock(mutex_);
  return awaited_.contains(client) && grace_.now() < deadline_;
}

void Recovery::note_reclaim(const std::string& client) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = awaited_.find(client); found != awaited_.end()) found->second = true;
}

void Recovery::note_finished(const std::string& client) {
  const std::scoped_lock lock(mutex_);
  awaited_.erase(client);
}

Task<> Recovery::end_if_due() {
  if (!active_) co_return;
  {
    const std::scoped_lock lock(mutex_);
    if (!awaited_.empty() && grace_.now() < deadline_) co_return;
    for (const auto& [client, reclaimed] : std::exchange(awaited_, {})) queue(client, reclaimed);
  }
  const Result<> flushed = co_await flush();
  if (!flushed || !active_.exchange(false)) co_return;
  grace_.client_finished();
  log::info("the grace period for NFSv4 clients is over");
}

}  // namespace casement::nfsd::v4
