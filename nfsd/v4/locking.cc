// Byte-range locks, and the operations on stateids as such.
#include "nfsd/v4/operations.h"

namespace casement::nfsd::v4 {
namespace {

using Verdict = locks::Table::Status;

Result<locks::Range> checked_range(offset4 offset, length4 length) {
  if (length == UINT64_MAX) return locks::Range{offset, UINT64_MAX};
  if (length == 0 || length > UINT64_MAX - offset) return refuse(NFS4ERR_INVAL);
  return locks::Range{offset, offset + length - 1};
}

// Without its owner.
Result<locks::Lock> checked_lock(const nfs_lock_type4& type, offset4 offset, length4 length) {
  if (number_in(type) < READ_LT || number_in(type) > WRITEW_LT) return refuse(NFS4ERR_BADXDR);
  const auto range = checked_range(offset, length);
  TRY(range);
  const bool shared = type == READ_LT || type == READW_LT;
  return locks::Lock{{}, *range, shared ? locks::Mode::kShared : locks::Mode::kExclusive};
}

Result<locks::Owner> checked_owner(const Client& client, const lock_owner4& owner) {
  if (owner.owner.size > NFS4_OPAQUE_LIMIT) return refuse(NFS4ERR_BADXDR);
  return locks::Owner{locks::Protocol::kNfs4, client.id, std::string(rpc::text_of(owner.owner))};
}

Result<> deny(Compound& compound, const locks::Lock& holder) {
  const auto& [first, last] = holder.range;
  const bool ours = holder.owner.protocol == locks::Protocol::kNfs4;
  const std::string_view name = holder.owner.name;
  compound.results.put(
      xdr_LOCK4denied,
      {.offset = first,
       .length = last == UINT64_MAX ? UINT64_MAX : last - first + 1,
       .locktype = holder.mode == locks::Mode::kShared ? READ_LT : WRITE_LT,
       .owner = {ours ? holder.owner.client : 0, rpc::view_of(name.substr(0, NFS4_OPAQUE_LIMIT))}});
  return refuse(NFS4ERR_DENIED);
}

// NLM's clients may still be reclaiming when those of version 4 have finished.
Result<> check_lock_grace(Compound& compound, const Client& client, bool reclaim) {
  if (!reclaim && compound.service.grace.active()) return refuse(NFS4ERR_GRACE);
  return check_grace(compound, client, reclaim);
}

// The open that a LOCK goes through. Also fills in the lock's owner.
Result<State*> find_locker(Compound& compound, const locker4& locker, locks::Owner& owner) {
  if (locker.new_lock_owner == 0) {
    const auto state = compound.find_state(locker.locker4_u.lock_owner.lock_stateid, Kind::kLock);
    TRY(state);
    owner = (*state)->owner.in_lock_table();
    return (*state)->open;
  }
  const open_to_lock_owner4& first = locker.locker4_u.open_owner;
  auto open = compound.find_state(first.open_stateid, Kind::kOpen);
  if (!open) return open;
  Client& client = (*open)->owner.client;
  auto named = checked_owner(client, first.lock_owner);
  TRY(named);
  owner = std::move(*named);
  if (!compound.has_sessions()) {
    if (first.lock_owner.clientid != client.id) {
      const bool stale = !compound.registry.ever_issued(first.lock_owner.clientid);
      return refuse(stale ? NFS4ERR_STALE_CLIENTID : NFS4ERR_BAD_STATEID);
    }
    // An owner that has a stateid for this file must use that (RFC 7530, 16.10.5).
    const auto known = client.lock_owners.find(owner.name);
    if (known != client.lock_owners.end() && known->second.states.contains(&(*open)->file) &&
        known->second.last && first.lock_seqid != known->second.last->seqid + 1) {
      return refuse(NFS4ERR_BAD_SEQID);
    }
  }
  if (!compound.registry.make_room(client)) return compound.shortage(NFS4ERR_DELAY);
  return open;
}

// Returns the lock that stands in the way, or else replies with the stateid.
Result<std::optional<locks::Lock>> try_lock(Compound& compound, const LOCK4args& args,
                                            locks::Lock wanted) {
  const auto held = compound.registry.lock();
  const auto found = find_locker(compound, args.locker, wanted.owner);
  TRY(found);
  State& open = **found;
  Client& client = open.owner.client;
  TRY(check_lock_grace(compound, client, args.reclaim != 0));
  const bool shared = wanted.mode == locks::Mode::kShared;
  if ((open.share.access & (shared ? OPEN4_SHARE_ACCESS_READ : OPEN4_SHARE_ACCESS_WRITE)) == 0) {
    return refuse(NFS4ERR_OPENMODE);
  }

  locks::Table& table = compound.service.table;
  auto answer = table.lock(compound.handle(), wanted);
  if (answer.status == Verdict::kConflict && args.locktype >= READW_LT && compound.has_sessions()) {
    // If there is no room for a waiter, the client finds out by asking again.
    auto wake = compound.service.callbacks.waker(client.id, {compound.handle(), wanted.owner.name});
    auto again = table.lock(compound.handle(), wanted, std::move(wake));
    if (again.status != Verdict::kFull) answer = std::move(again);
  }
  if (answer.status == Verdict::kFull) return compound.shortage(NFS4ERR_DELAY);
  if (answer.status == Verdict::kConflict) return answer.conflict;

  Owner& owner = compound.registry.owner_named(client, Kind::kLock, wanted.owner.name);
  if (args.locker.new_lock_owner != 0 && !compound.has_sessions()) {
    owner.last = LastRequest{.seqid = args.locker.locker4_u.open_owner.lock_seqid};
  }
  compound.service.recovery.remember(client.name);
  TRY(compound.reply(compound.registry.locks_of(owner, open).advance()));
  return std::nullopt;
}

Result<std::optional<locks::Lock>> test_lock(Compound& compound, const LOCKT4args& args,
                                             locks::Lock wanted) {
  const auto held = compound.registry.lock();
  const auto client = compound.find_client(args.owner.clientid);
  TRY(client);
  auto owner = checked_owner(**client, args.owner);
  TRY(owner);
  wanted.owner = std::move(*owner);
  if (compound.service.grace.active()) return refuse(NFS4ERR_GRACE);
  return compound.service.table.test(compound.handle(), wanted);
}

// Tries until no lock stands in the way, or one does whose holder is alive.
template <class Args, class Attempt>
Served get_past_lapsed(Compound& compound, const Args& args, Attempt attempt) {
  const auto wanted = checked_lock(args.locktype, args.offset, args.length);
  CO_TRY(wanted);
  co_await compound.service.recovery.end_if_due();
  while (true) {
    auto conflict = attempt(compound, args, *wanted);
    CO_TRY(conflict);
    if (!conflict->has_value()) co_return {};
    const locks::Lock& holder = **conflict;
    bool evicted = false;
    if (holder.owner.protocol == locks::Protocol::kNfs4) {
      evicted = co_await compound.registry.evict(holder.owner.client);
    }
    if (!evicted) co_return deny(compound, holder);
  }
}

}  // namespace

Served serve_lock(Compound& compound, const LOCK4args& args) {
  Result<> result = co_await get_past_lapsed(compound, args, try_lock);
  if (args.reclaim != 0 && status_of(result) == NFS4ERR_DENIED) {
    co_return refuse(NFS4ERR_RECLAIM_CONFLICT);
  }
  // A client that came back after its lease had lapsed may not be on record yet. If that fails it
  // has the lock all the same, and loses only the right to reclaim it.
  [[maybe_unused]] const Result<> recorded = co_await compound.service.recovery.flush();
  co_return result;
}

Served serve_lockt(Compound& compound, const LOCKT4args& args) {
  CO_TRY(co_await compound.require_file());
  co_return co_await get_past_lapsed(compound, args, test_lock);
}

Result<> serve_locku(Compound& compound, const LOCKU4args& args) {
  const auto held = compound.registry.lock();
  const auto state = compound.find_state(args.lock_stateid, Kind::kLock);
  TRY(state);
  const auto lock = checked_lock(args.locktype, args.offset, args.length);
  TRY(lock);
  if (!compound.service.table.unlock(compound.handle(), (*state)->owner.in_lock_table(),
                                     lock->range)) {
    return compound.shortage(NFS4ERR_DELAY);
  }
  return compound.reply((*state)->advance());
}

Result<> serve_release_lockowner(Compound& compound, const RELEASE_LOCKOWNER4args& args) {
  Registry& registry = compound.registry;
  const auto held = registry.lock();
  const auto client = compound.find_client(args.lock_owner.clientid);
  TRY(client);
  const auto found = (*client)->lock_owners.find(rpc::text_of(args.lock_owner.owner));
  if (found == (*client)->lock_owners.end()) return {};
  Owner& owner = found->second;
  if (owner.busy || compound.service.table.holds(owner.in_lock_table())) {
    return refuse(NFS4ERR_LOCKS_HELD);
  }
  while (!owner.states.empty()) registry.remove(*owner.states.begin()->second);
  registry.remove(owner);
  return {};
}

Result<> serve_free_stateid(Compound& compound, const FREE_STATEID4args& args) {
  const auto id = compound.resolve(args.fsa_stateid, compound.current);
  TRY(id);
  const auto held = compound.registry.lock();
  const auto found = compound.find_any_version(*id);
  TRY(found);
  State& state = **found;
  TRY(compound.check_version(*id, state));
  if (state.is_open() ||
      compound.service.table.holds(state.file.handle, state.owner.in_lock_table())) {
    return refuse(NFS4ERR_LOCKS_HELD);
  }
  compound.registry.remove(state);
  return {};
}

Result<> serve_test_stateid(Compound& compound, const TEST_STATEID4args& args) {
  const auto test = [&compound](const stateid4& id) -> Result<> {
    const auto held = compound.registry.lock();
    const auto state = compound.find_any_version(id);
    TRY(state);
    return compound.check_version(id, **state);
  };
  compound.results.put(args.ts_stateids.count);
  rpc::Decoder ids(rpc::bytes_of(args.ts_stateids.items));
  for (stateid4 id{}; ids.get(xdr_stateid4, id);) compound.results.put(status_of(test(id)));
  return {};
}

}  // namespace casement::nfsd::v4
