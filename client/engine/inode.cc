#include "client/engine/inode.h"

#include <algorithm>

namespace casement::client::engine {
namespace {

constexpr uint64_t kEndless = UINT64_MAX;

uint64_t end_of(const Lock& lock) {
  return lock.length == 0 ? kEndless : lock.offset + lock.length;
}

Lock part_of(Lock lock, uint64_t start, uint64_t end) {
  lock.offset = start;
  lock.length = end == kEndless ? 0 : end - start;
  return lock;
}

}  // namespace

bool overlap(const Lock& one, const Lock& other) {
  return one.offset < end_of(other) && other.offset < end_of(one);
}

void apply_lock(std::vector<Lock>& held, const Lock& lock) {
  std::vector<Lock> after;
  for (const Lock& old : held) {
    if (!overlap(old, lock)) {
      after.push_back(old);
      continue;
    }
    if (old.offset < lock.offset) after.push_back(part_of(old, old.offset, lock.offset));
    if (end_of(old) > end_of(lock)) after.push_back(part_of(old, end_of(lock), end_of(old)));
  }
  if (lock.type != LockType::kUnlock) after.push_back(lock);
  held = std::move(after);
}

void Inode::note_opener(uint32_t access, const rpc::Credentials& credentials) {
  for (const Access kind : {kForReading, kForWriting}) {
    if ((access & kind) != 0) openers[kind] = credentials;
  }
}

void Inode::adopt(const StateId& opened) {
  const bool overtaken = state && state->names_same_state(opened) &&
                         static_cast<int32_t>(opened.sequence - state->sequence) < 0;
  if (!overtaken) state = opened;
}

bool Inode::has_locks() const {
  return std::ranges::any_of(holders, [](const auto& each) { return !each.second.locks.empty(); });
}

void Inode::lose_locks() {
  if (has_locks()) {
    for (Open& open : opens) open.lost_lock |= open.took_lock;
    backlog_unguarded = !backlog.empty();
  }
  for (auto& [owner, holder] : holders) {
    holder.locks.clear();
    holder.state.reset();
  }
}

std::shared_ptr<Inode> Inodes::get(const Handle& handle) {
  if (std::shared_ptr<Inode> known = find(handle)) return known;
  std::shared_ptr<Inode> made(new Inode(handle), [this](const Inode* inode) {
    inodes_.erase(inode->handle);
    delete inode;
  });
  inodes_[handle] = made;
  return made;
}

std::shared_ptr<Inode> Inodes::find(const Handle& handle) const {
  const auto found = inodes_.find(handle);
  return found == inodes_.end() ? nullptr : found->second.lock();
}

std::vector<std::shared_ptr<Inode>> Inodes::all() const {
  std::vector<std::shared_ptr<Inode>> result;
  result.reserve(inodes_.size());
  for (const auto& [handle, inode] : inodes_) result.push_back(inode.lock());
  return result;
}

}  // namespace casement::client::engine
