#include "nfsd/v4/compound.h"

#include <algorithm>

namespace casement::nfsd::v4 {

Compound::Compound(rpc::Call& call, Service& service, const COMPOUND4args& header)
    : call(call),
      results(call.results),
      service(service),
      registry(service.registry),
      minor_version(header.minorversion),
      operations(header.count),
      argument_bytes((3 * rpc::kXdrUnit) + header.tag.size + call.arguments.rest().size()) {}

Principal Compound::principal() const {
  return call.header.credentials ? Principal(call.header.credentials->uid) : std::nullopt;
}

Result<> Compound::reply(const stateid4& stateid) {
  current.stateid = stateid;
  return reply(xdr_stateid4, stateid);
}

Bytes Compound::take_bulk(size_t bytes) {
  const Bytes taken = bulk.first(std::min(bytes, bulk.size()));
  bulk = bulk.subspan(taken.size());
  return taken;
}

void Compound::move_to(const store::Handle& handle, const std::optional<store::Attributes>& known) {
  current = {handle, current.admission};
  known_attributes = known;
}

void Compound::cross_to(const store::Handle& handle, Admission admission) {
  current = {handle, admission};
  known_attributes.reset();
  if (admission) tree().track_changes();
}

Result<> Compound::jump_to(const store::Handle& handle) {
  cross_to(handle, {});
  if (PseudoTree::is_its_kind(handle)) return pseudo().check(handle);
  const auto admission = service.exports.admit(call.peer, handle);
  TRY(admission);
  cross_to(handle, *admission);
  return {};
}

Task<Result<store::Attributes>> Compound::attributes() {
  if (known_attributes) co_return *known_attributes;
  if (!current.admission) co_return pseudo().attributes(handle());
  auto fresh = co_await tree().attributes(handle());
  if (fresh) known_attributes = *fresh;
  co_return fresh;
}

change_info4 Compound::changed(const store::Change& change) {
  known_attributes = change.after;
  return to_change_info(change);
}

Task<Result<>> Compound::require_directory() {
  const auto found = co_await attributes();
  CO_TRY(found);
  if (found->type == store::FileType::kDirectory) co_return {};
  co_return refuse(found->type == store::FileType::kSymlink ? NFS4ERR_SYMLINK : NFS4ERR_NOTDIR);
}

Task<Result<>> Compound::require_file() {
  const auto found = co_await attributes();
  CO_TRY(found);
  co_return require_file(found->type);
}

Result<> Compound::require_file(store::FileType type) const {
  if (type == store::FileType::kRegular) return {};
  if (type == store::FileType::kDirectory) return refuse(NFS4ERR_ISDIR);
  if (!has_sessions()) return refuse(NFS4ERR_INVAL);
  return refuse(type == store::FileType::kSymlink ? NFS4ERR_SYMLINK : NFS4ERR_WRONG_TYPE);
}

Result<Client*> Compound::find_client(clientid4 id) {
  if (session) {
    if (session->client->gone) return refuse(NFS4ERR_EXPIRED);
    return session->client.get();
  }
  Client* client = registry.find_client(id, false);
  if (client == nullptr && registry.ever_issued(id)) return refuse(NFS4ERR_EXPIRED);
  if (client == nullptr || !client->confirmed) return refuse(NFS4ERR_STALE_CLIENTID);
  registry.renew(*client);
  return client;
}

Result<Client*> Compound::client_of(const stateid4& id) {
  const clientid4 holder = id.other.high;
  if (session) {
    if (holder != session->client->id) return refuse(NFS4ERR_BAD_STATEID);
  } else if (!registry.ever_issued(holder)) {
    const bool special = holder == 0 || holder == UINT64_MAX;
    const bool earlier_start = !special && !registry.issued_since_start(holder);
    return refuse(earlier_start ? NFS4ERR_STALE_STATEID : NFS4ERR_BAD_STATEID);
  }
  return find_client(holder);
}

Result<stateid4> Compound::resolve(const stateid4& id, const Cursor& file) const {
  if (!has_sessions() || id.seqid != 1 || id.other.high != 0 || id.other.low != 0) return id;
  if (!file.stateid) return refuse(NFS4ERR_BAD_STATEID);
  return *file.stateid;
}

Result<State*> Compound::find_any_version(const stateid4& id) {
  const auto client = client_of(id);
  TRY(client);
  const auto found = (*client)->states.find(id.other.low);
  if (found == (*client)->states.end()) return refuse(NFS4ERR_BAD_STATEID);
  return &found->second;
}

Result<> Compound::check_version(const stateid4& id, const State& state) const {
  if (id.seqid == state.seqid || (id.seqid == 0 && has_sessions())) return {};
  const bool older = static_cast<int32_t>(id.seqid - state.seqid) < 0;
  return refuse(older ? NFS4ERR_OLD_STATEID : NFS4ERR_BAD_STATEID);
}

Result<State*> Compound::find_state(const stateid4& id, const Cursor& file, bool confirmed) {
  const auto resolved = resolve(id, file);
  TRY(resolved);
  auto state = find_any_version(*resolved);
  if (!state) return state;
  if (key_of((*state)->file.handle) != key_of(file.handle) ||
      (*state)->owner.confirmed != confirmed) {
    return refuse(NFS4ERR_BAD_STATEID);
  }
  TRY(check_version(*resolved, **state));
  return state;
}

Result<State*> Compound::find_state(const stateid4& id, Kind kind) {
  auto state = find_state(id, current);
  if (state && (*state)->owner.kind != kind) return refuse(NFS4ERR_BAD_STATEID);
  return state;
}

// Names are bytes, as they are for the file system: they need not be UTF-8.
Result<std::string_view> checked_name(component4 name) {
  const std::string_view text = rpc::text_of(name);
  if (text.empty()) return refuse(NFS4ERR_INVAL);
  if (text.size() > store::kMaxNameBytes) return refuse(NFS4ERR_NAMETOOLONG);
  if (text == "." || text == "..") return refuse(NFS4ERR_BADNAME);
  if (text.contains('/') || text.contains('\0')) return refuse(NFS4ERR_BADCHAR);
  return text;
}

// The store keeps every client's other changes from coming between the two values.
change_info4 to_change_info(const store::Change& change) {
  return {TRUE, change.before.change, change.after.change};
}

}  // namespace casement::nfsd::v4
