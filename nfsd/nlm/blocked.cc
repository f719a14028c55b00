#include "nfsd/nlm/blocked.h"

#include <boost/endian/conversion.hpp>
#include <charconv>
#include <set>

namespace casement::nfsd::nlm {
namespace {

using Status = locks::Table::Status;

// An owner's name is its process id, then its handle.
constexpr size_t kSvidBytes = 4;

}  // namespace

std::optional<Claim> Claim::of(uint64_t host, const nlm4_lock& lock, bool exclusive) {
  if (lock.l_len != 0 && lock.l_len - 1 > UINT64_MAX - lock.l_offset) return std::nullopt;
  std::array<unsigned char, kSvidBytes> svid{};
  boost::endian::store_big_s32(svid.data(), lock.svid);
  std::string name(svid.begin(), svid.end());
  name += rpc::text_of(lock.oh);
  return Claim{std::string(rpc::text_of(lock.fh)),
               {{locks::Protocol::kNlm, host, std::move(name)},
                {lock.l_offset, lock.l_len == 0 ? UINT64_MAX : lock.l_offset + (lock.l_len - 1)},
                exclusive ? locks::Mode::kExclusive : locks::Mode::kShared}};
}

nlm4_holder holder_of(const locks::Lock& lock) {
  const auto [first, last] = lock.range;
  nlm4_holder holder{.exclusive = lock.mode == locks::Mode::kExclusive ? TRUE : FALSE,
                     .l_offset = first,
                     .l_len = last == UINT64_MAX ? 0 : last - first + 1};
  if (lock.owner.protocol == locks::Protocol::kNlm) {
    const std::string_view name = lock.owner.name;
    holder.svid = boost::endian::load_big_s32(reinterpret_cast<const unsigned char*>(name.data()));
    holder.oh = rpc::view_of(name.substr(kSvidBytes));
  }
  return holder;
}

Blocked::Key Blocked::key_of(const Claim& claim) {
  return {claim.lock.owner, claim.file, claim.lock.range.first, claim.lock.range.last};
}

Blocked::Request* Blocked::find(uint64_t serial) {
  const auto found = requests_.find(serial);
  return found == requests_.end() ? nullptr : &found->second;
}

locks::Table::Wake Blocked::waker(uint64_t serial) {
  return [this, serial, &loop = loop_, running = running_] {
    loop.post([this, serial, running] {
      if (*running) grants_.spawn(grant(serial));
    });
  };
}

void Blocked::erase(uint64_t serial) {
  const auto request = requests_.extract(serial);
  const Claim& claim = request.mapped().claim;
  table_.cancel(claim.handle(), claim.lock.owner, claim.lock.range);
  serials_.erase(key_of(claim));
}

// Unlocking would also take what the owner held before. Such an owner unlocks when it closes.
void Blocked::withdraw(uint64_t serial) {
  const Request& request = requests_.at(serial);
  const Claim& claim = request.claim;
  if (request.stage == Stage::kGranted && !request.held_before) {
    (void)table_.unlock(claim.handle(), claim.lock.owner, claim.lock.range);
  }
  erase(serial);
}

Task<nlm4_stats> Blocked::lock(Host& host, const Claim& claim, bool wait, bool by_message) {
  while (const auto conflict = table_.test(claim.handle(), claim.lock)) {
    const bool evicted = co_await table_.evict(conflict->owner);
    if (!evicted) break;
  }
  // This answer takes the place of any that the same request was still owed.
  if (const auto old = serials_.find(key_of(claim)); old != serials_.end()) erase(old->second);
  if (wait && requests_.size() >= most_) co_return NLM4_DENIED_NOLOCKS;
  const uint64_t serial = ++last_serial_;
  const Status status =
      table_.lock(claim.handle(), claim.lock, wait ? waker(serial) : nullptr).status;
  if (status == Status::kGranted) co_return NLM4_GRANTED;
  if (status == Status::kFull) co_return NLM4_DENIED_NOLOCKS;
  if (!wait) co_return NLM4_DENIED;
  requests_[serial] = {claim, &host, by_message};
  serials_[key_of(claim)] = serial;
  co_return NLM4_BLOCKED;
}

// It connects before it takes the lock, so that a host which has vanished is given none.
Task<> Blocked::grant(uint64_t serial) {
  Request* request = find(serial);
  if (request == nullptr) co_return;
  request->stage = Stage::kCalling;
  Remote manager(NLM_PROGRAM, NLM_V4);
  const Result<> reached = co_await manager.connect(find_port_, request->host->address);
  request = find(serial);
  if (request != nullptr) {
    const Claim& claim = request->claim;
    request->held_before = table_.holds(claim.handle(), claim.lock.owner);
    Status status = Status::kFull;
    if (reached) status = table_.lock(claim.handle(), claim.lock, waker(serial)).status;
    if (status == Status::kGranted) {
      co_await tell(serial, manager);
    } else if (status == Status::kConflict) {
      request->stage = Stage::kWaiting;
    } else if (++request->attempts < kMaxAttempts) {
      request->stage = Stage::kUnreached;
    } else {
      erase(serial);
    }
  }
  co_await manager.close();
}

// Only once: a host that took the lock would refuse a second grant. If this one is lost, the host
// finds the lock its own when it asks again.
Task<> Blocked::tell(uint64_t serial, Remote& manager) {
  Request& request = requests_.at(serial);
  request.stage = Stage::kGranted;
  const transport::Address address = request.host->address;
  const std::string cookie = std::to_string(serial);
  const nlm4_holder lock = holder_of(request.claim.lock);
  const auto arguments = encode(
      xdr_nlm4_testargs, {rpc::view_of(cookie),
                          lock.exclusive,
                          {rpc::view_of(request.host->name), rpc::view_of(request.claim.file),
                           lock.oh, lock.svid, lock.l_offset, lock.l_len}});
  const uint32_t procedure = request.by_message ? NLMPROC4_GRANTED_MSG : NLMPROC4_GRANTED;
  const auto results = co_await manager.call(procedure, arguments);
  nlm4_res answer{};
  if (results && (*results)->get(xdr_nlm4_res, answer)) {
    settle(address, cookie, says_granted(answer));
  }
}

void Blocked::settle(const transport::Address& from, std::string_view cookie, bool taken) {
  uint64_t serial = 0;
  std::from_chars(cookie.begin(), cookie.end(), serial);
  const Request* request = find(serial);
  if (request == nullptr || request->stage != Stage::kGranted ||
      request->host->address.host() != from.host()) {
    return;
  }
  taken ? erase(serial) : withdraw(serial);
}

bool Blocked::cancel(const Claim& claim) {
  const auto found = serials_.find(key_of(claim));
  if (found == serials_.end() || find(found->second)->claim.lock != claim.lock) return false;
  withdraw(found->second);
  return true;
}

void Blocked::note_unlock(const Claim& claim) {
  auto next = serials_.lower_bound({claim.lock.owner, claim.file, 0, 0});
  while (next != serials_.end()) {
    const uint64_t serial = (next++)->second;
    const Request& request = requests_.at(serial);
    if (request.claim.lock.owner != claim.lock.owner || request.claim.file != claim.file) return;
    if (request.stage == Stage::kGranted && request.claim.lock.range.overlaps(claim.lock.range)) {
      erase(serial);
    }
  }
}

bool Blocked::any_of(uint64_t host) const {
  const auto first = serials_.lower_bound({{locks::Protocol::kNlm, host}, {}, 0, 0});
  return first != serials_.end() && std::get<0>(first->first).client == host;
}

void Blocked::release(uint64_t host) {
  while (any_of(host)) {
    erase(serials_.lower_bound({{locks::Protocol::kNlm, host}, {}, 0, 0})->second);
  }
}

Task<> Blocked::retry() {
  std::set<locks::Owner> holders;
  std::vector<uint64_t> unreached;
  for (const auto& [serial, request] : requests_) {
    if (request.stage == Stage::kUnreached) unreached.push_back(serial);
    if (const auto conflict = table_.test(request.claim.handle(), request.claim.lock)) {
      holders.insert(conflict->owner);
    }
  }
  for (const uint64_t serial : unreached) grants_.spawn(grant(serial));
  for (const locks::Owner& holder : holders) co_await table_.evict(holder);
}

Task<> Blocked::stop() {
  *running_ = false;
  while (!requests_.empty()) erase(requests_.begin()->first);
  return grants_.join();
}

}  // namespace casement::nfsd::nlm
