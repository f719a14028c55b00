#include <algorithm>

#include "client/engine/files.h"

namespace casement::client::engine {
namespace {

// Servers keep locks in signed offsets, whose last one stands for "to the end".
Result<> normalise(Lock& lock) {
  constexpr uint64_t kOffsets = uint64_t{INT64_MAX} + 1;
  if (lock.offset >= kOffsets || lock.length > kOffsets - lock.offset) return fail(EINVAL);
  if (lock.offset + lock.length == kOffsets) lock.length = 0;
  return {};
}

uint32_t access_to_set(LockType type) {
  if (type == LockType::kUnlock) return 0;
  return type == LockType::kRead ? kForReading : kForWriting;
}

std::vector<Lock> held_within(const Inode& inode, const Lock& lock) {
  std::vector<Lock> held;
  if (const auto holder = inode.holders.find(lock.owner); holder != inode.holders.end()) {
    std::ranges::copy_if(holder->second.locks, std::back_inserter(held),
                         [&](const Lock& other) { return overlap(lock, other); });
  }
  return held;
}

}  // namespace

Task<Result<>> Files::lock(Scope& scope, nfs::File file, Lock lock) {
  const Result<Open*> open = find(scope, file, access_to_set(lock.type));
  CO_TRY(open);
  CO_TRY(normalise(lock));
  const bool unlocking = lock.type == LockType::kUnlock;
  if (!unlocking) CO_TRY(require_locks(scope, **open));
  const Users::Use use((*open)->calls);
  Inode& inode = *(*open)->inode;
  if (unlocking && !inode.holders.contains(lock.owner)) co_return Result<>();

  co_await inode.turn.acquire();
  const Turn turn(inode.turn);
  const std::vector<Lock> before = held_within(inode, lock);
  if (unlocking && before.empty()) co_return Result<>();
  // Writes must not be sent again once their lock is another's.
  if (!before.empty() && lock.type != LockType::kWrite) co_await commit(inode);
  CO_TRY(co_await set_lock(scope, inode, lock));
  if (unlocking) co_return Result<>();
  if (scope.answered()) {
    co_await undo_lock(inode, lock, before, scope.credentials);
  } else {
    (*open)->took_lock = true;
  }
  co_return Result<>();
}

Task<Result<>> Files::set_lock(Scope& scope, Inode& inode, Lock lock) {
  Holder& holder = inode.holders[lock.owner];
  holder.credentials = scope.credentials;
  const Result<> result = co_await dialect_.lock(scope, inode, lock);
  if (result) apply_lock(holder.locks, lock);
  if (holder.locks.empty()) {
    Scope own(commons_.scopes, scope.credentials);
    co_await dialect_.dismiss(own, holder);
    inode.holders.erase(lock.owner);
  }
  if (!inode.has_locks()) {
    for (Open& open : inode.opens) open.took_lock = false;
  }
  co_return result;
}

// The lock was granted after its caller had been told that the call failed.
Task<> Files::undo_lock(Inode& inode, Lock lock, std::vector<Lock> before,
                        rpc::Credentials credentials) {
  Scope scope(commons_.scopes, credentials);
  std::vector<Lock> gained(1, lock);
  for (Lock old : before) {
    (void)co_await set_lock(scope, inode, old);
    old.type = LockType::kUnlock;
    apply_lock(gained, old);
  }
  for (Lock part : gained) {
    part.type = LockType::kUnlock;
    (void)co_await set_lock(scope, inode, part);
  }
}

Task<> Files::release_locks(Inode& inode) {
  while (!inode.holders.empty()) {
    const uint64_t owner = inode.holders.begin()->first;
    Scope scope(commons_.scopes, inode.holders.begin()->second.credentials);
    const Lock everything{.type = LockType::kUnlock, .owner = owner};
    (void)co_await set_lock(scope, inode, everything);
    inode.holders.erase(owner);
  }
}

Task<Result<>> Files::wait_for_lock(Scope& scope, nfs::File file, Lock lock) {
  for (unsigned attempt = 0;; ++attempt) {
    const Result<> result = co_await this->lock(scope, file, lock);
    if (result || result.error().code != EAGAIN) co_return result;
    scope.obstacle = "another owner holds the lock";
    scope.locks_lost = nullptr;  // the file may close meanwhile
    CO_TRY(co_await scope.back_off(attempt));
  }
}

Task<Result<std::optional<Lock>>> Files::test_lock(Scope& scope, nfs::File file, Lock lock) {
  const Result<Open*> open = find(scope, file);
  CO_TRY(open);
  CO_TRY(normalise(lock));
  if (lock.type == LockType::kUnlock) co_return fail(EINVAL);
  const Users::Use use((*open)->calls);
  co_return co_await dialect_.test_lock(scope, (*open)->inode->handle, lock);
}

}  // namespace casement::client::engine
