#include "store/node.h"

#include "store/objects.h"
#include "store/posix.h"

namespace casement::store {
namespace {

// Moving a file or changing its ACL shows in its change time, but moving a directory above it
// does not. Looking for that costs several reads, so a busy file is looked at only this often.
constexpr auto kVouchPeriod = std::chrono::milliseconds(1);

}  // namespace

Node::Node(Objects& objects, Fd fd, const Handle& handle, std::optional<Owner> owner)
    : objects_(objects),
      fd_(std::move(fd)),
      handle_(handle),
      tree_(objects.tree()),
      identity_(HandleCodec::identity_of(handle)) {
  set_recorded_owner(owner);
}

void Node::set_recorded_owner(std::optional<Owner> owner) {
  owner_ = owner ? (uint64_t{owner->uid} << 32) | owner->gid : kNoOwner;
}

Result<Attributes> Node::attributes() const {
  auto attributes = attributes_of(fd());
  if (!attributes) return attributes;
  attributes->file_system_id = tree_;
  attributes->change = objects_.changes().value(fd(), *attributes);
  if (const uint64_t owner = owner_; owner != kNoOwner) {
    attributes->uid = static_cast<uint32_t>(owner >> 32);
    attributes->gid = static_cast<uint32_t>(owner);
  }
  return attributes;
}

Result<Attributes> Node::inspect() {
  auto now = attributes();
  if (!now) return now;
  if (now->links == 0) return fail(ESTALE);
  const std::scoped_lock lock(mutex_);
  if (now->type == FileType::kDirectory || now->changed != vouched_change_time_ ||
      Clock::now() >= vouched_until_) {
    if (objects_.whereabouts(fd(), inode()) != Objects::Whereabouts::kInside) return fail(kLost);
    TRY(vouch_locked(*now));
  }
  return now;
}

Result<> Node::vouch(const Attributes& now) {
  const std::scoped_lock lock(mutex_);
  return vouch_locked(now);
}

// The kernel keeps an open inode's ACL in memory, so only the first load can wait for the disk.
Result<> Node::vouch_locked(const Attributes& now) {
  vouched_until_ = {};
  if (now.type != FileType::kSymlink) TRY(acl_.load(fd()));
  vouched_change_time_ = now.changed;
  vouched_until_ = Clock::now() + kVouchPeriod;
  return {};
}

void Node::note_written(const Attributes& after) {
  const std::scoped_lock lock(mutex_);
  vouched_change_time_ = after.changed;
}

bool Node::permits(const Credentials& who, const Attributes& now, unsigned wanted) {
  const std::scoped_lock lock(mutex_);
  return acl_.permits(who, now, wanted);
}

OpenFile* Node::file(OpenFile::Use use) const {
  OpenFile* file = file_;
  return file != nullptr && file->descriptor(use) >= 0 ? file : nullptr;
}

Result<OpenFile*> Node::share_file() {
  const auto raw = attributes_of(fd());
  TRY(raw);
  const std::scoped_lock lock(mutex_);
  if (!file_share_) file_share_ = objects_.files().share(*raw);
  return file_ = file_share_.get();
}

bool Node::deleted() const {
  const auto raw = attributes_of(fd());
  return raw && raw->links == 0;
}

void Node::bury() { objects_.bury(inode()); }

bool Node::closes_at_once() const {
  const OpenFile* file = file_;
  return (file == nullptr || !file->dirty()) && !deleted();
}

bool Node::settle() {
  OpenFile* file = file_;
  return file == nullptr || deleted() || file->settle();
}

}  // namespace casement::store
