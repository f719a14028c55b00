#include "client/engine/backlog.h"

#include <algorithm>

namespace casement::client::engine {
namespace {

constexpr size_t kBookkeepingBytes = 256;

}  // namespace

Backlog::Copy::Copy(Retained& retained, ConstBytes data, rpc::Credentials writer)
    : retained(retained), bytes(data.begin(), data.end()), writer(std::move(writer)) {
  retained.bytes += bytes.size() + kBookkeepingBytes;
}

Backlog::Copy::~Copy() {
  retained.bytes -= bytes.size() + kBookkeepingBytes;
  retained.shrank.notify_all();
}

void Backlog::add(uint64_t offset, Extent extent) {
  forget(offset, extent.data.size());
  extent.serial = next_serial_++;
  extents_.emplace(offset, std::move(extent));
}

void Backlog::forget(uint64_t offset, size_t length) {
  split_at(offset);
  split_at(offset + length);
  extents_.erase(extents_.lower_bound(offset), extents_.lower_bound(offset + length));
}

void Backlog::split_at(uint64_t offset) {
  const auto after = extents_.lower_bound(offset);
  if (after == extents_.begin()) return;
  auto& [start, head] = *std::prev(after);
  if (offset - start >= head.data.size()) return;
  Extent tail = head;
  tail.data = head.data.subspan(offset - start);
  head.data = head.data.first(offset - start);
  extents_.emplace_hint(after, offset, std::move(tail));
}

bool Backlog::confirm(uint64_t serial, uint64_t verifier) {
  std::erase_if(extents_, [&](const auto& entry) {
    return entry.second.serial < serial && entry.second.verifier == verifier;
  });
  return !has_any_before(serial);
}

bool Backlog::has_any_before(uint64_t serial) const {
  return std::ranges::any_of(extents_,
                             [&](const auto& entry) { return entry.second.serial < serial; });
}

}  // namespace casement::client::engine
