#include <algorithm>

#include "client/engine/files.h"

namespace casement::client::engine {
namespace {

constexpr size_t kPiecesInFlight = 16;
constexpr auto kCommitDelay = std::chrono::seconds(30);
constexpr int kCommitRounds = 4;

using Piece = FunctionRef<Task<Result<>>(size_t)>;

Task<> run_pieces(Piece piece, size_t count, size_t& next, Result<>& outcome) {
  while (outcome && next < count) {
    Result<> result = co_await piece(next++);
    if (outcome) outcome = std::move(result);
  }
}

// Stops at the first failure, once the pieces in flight have ended.
Task<Result<>> side_by_side(size_t count, Piece piece) {
  size_t next = 0;
  Result<> outcome;
  TaskGroup group;
  while (group.size() < kPiecesInFlight && outcome && next < count) {
    group.spawn(run_pieces(piece, count, next, outcome));
  }
  co_await group.join();
  co_return outcome;
}

Task<Result<>> in_parallel(size_t count, Piece piece) {
  return count == 1 ? piece(0) : side_by_side(count, piece);
}

size_t count_pieces(size_t bytes, size_t piece_bytes) {
  return round_up(bytes, piece_bytes) / piece_bytes;
}

template <class Span>
Span piece_at(Span whole, size_t start, size_t piece_bytes) {
  return whole.subspan(start, std::min(piece_bytes, whole.size() - start));
}

}  // namespace

Task<Result<size_t>> Files::read(Scope& scope, nfs::File file, Bytes into, uint64_t offset) {
  const Result<Open*> open = find(scope, file, kForReading);
  CO_TRY(open);
  if (offset > INT64_MAX) co_return fail(EINVAL);
  into = piece_at(into, 0, INT64_MAX - offset);
  const Users::Use use((*open)->calls);
  Inode& inode = *(*open)->inode;
  while (true) {
    if (in_doubt(inode)) co_await commit(inode);
    CO_TRY(require_locks(scope, **open));
    const bool at_risk = !inode.backlog.empty();
    const uint64_t reconnections = link_.reconnections();
    uint64_t end = offset + into.size();
    const auto piece = [&](size_t index) {
      const size_t start = index * limits_.read_bytes;
      return read_piece(scope, inode, piece_at(into, start, limits_.read_bytes), offset + start,
                        end);
    };
    CO_TRY(co_await in_parallel(count_pieces(into.size(), limits_.read_bytes), piece));
    CO_TRY(require_locks(scope, **open));
    // A restarted server may have answered from before this client's writes.
    if (!at_risk || reconnections == link_.reconnections()) co_return end - offset;
  }
}

Task<Result<>> Files::read_piece(Scope& scope, Inode& inode, Bytes into, uint64_t offset,
                                 uint64_t& end_of_file) {
  while (!into.empty() && offset < end_of_file) {
    const Result<Received> received = co_await dialect_.read(scope, inode, into, offset);
    CO_TRY(received);
    if (received->count == 0 && !received->end) {
      co_return bad_reply("has no data, before the end of the file");
    }
    into = into.subspan(received->count);
    offset += received->count;
    if (received->end) end_of_file = std::min(end_of_file, offset);
  }
  co_return Result<>();
}

Task<Result<>> Files::write(Scope& scope, nfs::File file, ConstBytes data, uint64_t offset,
                            Stability stability) {
  const Result<Open*> open = find(scope, file, kForWriting);
  CO_TRY(open);
  CO_TRY(require_locks(scope, **open));
  if (offset > limits_.file_bytes || data.size() > limits_.file_bytes - offset) {
    co_return fail(EFBIG);
  }
  const Users::Use use((*open)->calls);
  Inode& inode = *(*open)->inode;
  bool unstable = false;
  const auto piece = [&](size_t index) {
    const size_t start = index * limits_.write_bytes;
    return write_piece(scope, inode, piece_at(data, start, limits_.write_bytes), offset + start,
                       stability, unstable);
  };
  CO_TRY(co_await in_parallel(count_pieces(data.size(), limits_.write_bytes), piece));
  if (unstable && stability == Stability::kStable) {
    co_await commit(inode);
    if ((*open)->lost_writes) co_return std::unexpected(*(*open)->lost_writes);
  }
  co_return require_locks(scope, **open);
}

Task<Result<>> Files::write_piece(Scope& scope, Inode& inode, ConstBytes data, uint64_t offset,
                                  Stability stability, bool& unstable) {
  while (commons_.retained.bytes >= kMaxRetainedBytes) {
    CO_TRY(scope.check());
    relieve_memory();
    co_await commons_.retained.shrank.wait();
  }
  while (inode.rewriting) co_await inode.rewritten.wait();
  const Users::Use use(inode.writes);
  while (!data.empty()) {
    const uint64_t reconnections = link_.reconnections();
    const Result<Written> written = co_await dialect_.write(scope, inode, data, offset, stability);
    CO_TRY(written);
    if (scope.answered()) co_return scope.check();
    if (written->stable) {
      inode.backlog.forget(offset, written->count);
    } else {
      unstable = true;
      if (inode.backlog.empty()) inode.backlog_reconnections = reconnections;
      retain(scope, inode, data.first(written->count), offset, written->verifier);
    }
    data = data.subspan(written->count);
    offset += written->count;
  }
  co_return Result<>();
}

void Files::retain(const Scope& scope, Inode& inode, ConstBytes data, uint64_t offset,
                   uint64_t verifier) {
  if (inode.backlog.empty()) {
    inode.backlog_since = Loop::current().now();
    inode.backlog_unguarded = false;
  }
  const auto copy = std::make_shared<Backlog::Copy>(commons_.retained, data, scope.credentials);
  inode.backlog.add(offset, {copy, copy->bytes, verifier});
  if (commons_.retained.bytes >= kMaxRetainedBytes / 2) {
    plan_commit(commons_.inodes.find(inode.handle));
  }
}

Task<Result<>> Files::sync(Scope& scope, nfs::File file) {
  const Result<Open*> open = find(scope, file);
  CO_TRY(open);
  const Users::Use use((*open)->calls);
  co_await commit(*(*open)->inode);
  if ((*open)->lost_writes) co_return std::unexpected(*(*open)->lost_writes);
  co_return Result<>();
}

bool Files::in_doubt(const Inode& inode) const {
  return !inode.backlog.empty() && inode.backlog_reconnections != link_.reconnections();
}

Task<> Files::commit(Inode& inode) {
  const uint64_t serial = inode.backlog.next_serial();
  co_await inode.commit_turn.acquire();
  const Turn turn(inode.commit_turn);
  // The commits that this one waited for may have covered everything.
  if (!in_doubt(inode) && !inode.backlog.has_any_before(serial)) co_return;
  const Result<> outcome = co_await commit_or_rewrite(inode);
  inode.rewriting = false;
  inode.rewritten.notify_all();
  if (outcome) co_return;
  inode.backlog.clear();
  for (Open& open : inode.opens) {
    if ((open.access & kForWriting) != 0 && !open.lost_writes) open.lost_writes = outcome.error();
  }
}

Task<Result<>> Files::commit_or_rewrite(Inode& inode) {
  for (int round = 0; !inode.backlog.empty(); ++round) {
    if (round == kCommitRounds) {
      co_return fail(EIO, "the server keeps losing the data that it is sent; see its log");
    }
    const uint64_t serial = inode.backlog.next_serial();
    const uint64_t reconnections = link_.reconnections();
    Scope scope(commons_.scopes, inode.backlog.extents().begin()->second.copy->writer);
    const Result<uint64_t> verifier = co_await dialect_.commit(scope, inode.handle);
    CO_TRY(verifier);
    if (inode.backlog.confirm(serial, *verifier)) {
      inode.backlog_reconnections = reconnections;
      inode.backlog_since = Loop::current().now();
      break;
    }
    // Stable writes are slower, but get through to a server that restarts again and again.
    const Stability stability = round == 0 ? Stability::kUnstable : Stability::kStable;
    CO_TRY(co_await rewrite(inode, *verifier, stability));
  }
  co_return Result<>();
}

Task<Result<>> Files::rewrite(Inode& inode, uint64_t verifier, Stability stability) {
  // New writes wait, so that old data cannot land on top of them.
  inode.rewriting = true;
  co_await inode.writes.gone();
  std::vector<std::pair<uint64_t, Backlog::Extent>> lost;
  for (const auto& [offset, extent] : inode.backlog.extents()) {
    if (extent.verifier != verifier || stability == Stability::kStable) {
      lost.emplace_back(offset, extent);
    }
  }
  const auto piece = [&](size_t index) {
    return rewrite_extent(inode, lost[index].first, lost[index].second, stability);
  };
  co_return co_await in_parallel(lost.size(), piece);
}

Task<Result<>> Files::rewrite_extent(Inode& inode, uint64_t offset, Backlog::Extent extent,
                                     Stability stability) {
  Scope scope(commons_.scopes, extent.copy->writer);
  scope.locks_lost = &inode.backlog_unguarded;
  for (ConstBytes rest = extent.data; !rest.empty();) {
    const Result<Written> written = co_await dialect_.write(scope, inode, rest, offset, stability);
    CO_TRY(written);
    inode.backlog.forget(offset, written->count);
    if (!written->stable) {
      inode.backlog.add(offset, {extent.copy, rest.first(written->count), written->verifier});
    }
    rest = rest.subspan(written->count);
    offset += written->count;
  }
  co_return Result<>();
}

void Files::plan_commit(const std::shared_ptr<Inode>& inode) {
  if (inode->backlog.empty() || std::exchange(inode->commit_planned, true)) return;
  commons_.tasks.spawn(run_planned_commit(inode));
}

Task<> Files::run_planned_commit(std::shared_ptr<Inode> inode) {
  co_await Yield();
  co_await commit(*inode);
  inode->commit_planned = false;
  commons_.retained.shrank.notify_all();  // if that was not enough, a waiter plans the next
}

void Files::relieve_memory() {
  for (const std::shared_ptr<Inode>& inode : commons_.inodes.all()) plan_commit(inode);
}

Task<> Files::maintain(Scope& scope) {
  while (co_await scope.pause(std::chrono::seconds(1))) {
    for (const std::shared_ptr<Inode>& inode : commons_.inodes.all()) {
      const bool old = Clock::now() - inode->backlog_since >= kCommitDelay;
      if (old || in_doubt(*inode) || !link_.intact()) plan_commit(inode);
    }
  }
}

}  // namespace casement::client::engine
