// Operations that move the current file handle.
#include "nfsd/v4/operations.h"

namespace casement::nfsd::v4 {
namespace {

Served move_to_entry(Compound& compound, std::string_view name) {
  if (!compound.current.admission) {
    const auto entry = compound.pseudo().find(compound.handle(), name);
    CO_TRY(entry);
    compound.cross_to(entry->handle, entry->admission);
    co_return {};
  }
  const auto found = co_await compound.tree().lookup(compound.who(), compound.handle(), name);
  CO_TRY(found);
  compound.move_to(found->object.handle, found->object.attributes);
  co_return {};
}

Served move_to_parent(Compound& compound) {
  const Exported* exported = compound.current.admission.exported;
  if (exported != nullptr && compound.handle() != exported->tree.root()) {
    co_return co_await move_to_entry(compound, "..");
  }
  const auto parent = compound.pseudo().parent_of(compound.handle(), exported);
  CO_TRY(parent);
  compound.cross_to(*parent, {});
  co_return {};
}

Result<> reply_with_flavors(Compound& compound) {
  // Later versions use up the file handle.
  if (compound.has_sessions()) compound.cross_to({}, {});
  for (const int word : {2, AUTH_SYS, AUTH_NONE}) compound.results.put(static_cast<uint32_t>(word));
  return {};
}

bool is_opened(Registry& registry, ConstBytes handle) {
  const auto held = registry.lock_to_read();
  return registry.find_file(handle) != nullptr;
}

Served require_existence(Compound& compound) {
  CO_TRY(co_await compound.attributes());
  co_return {};
}

}  // namespace

Served serve_putfh(Compound& compound, const PUTFH4args& args) {
  if (args.object.size == 0 || args.object.size > store::kMaxHandleBytes) {
    return Served::ready(refuse(NFS4ERR_BADHANDLE));
  }
  store::Handle handle{.size = args.object.size};
  append(handle.data, rpc::bytes_of(args.object));
  Result<> jumped = compound.jump_to(handle);
  // An open file's handle is known to be genuine, and must still do for CLOSE once the file is
  // gone.
  if (jumped && !is_opened(compound.registry, handle)) return require_existence(compound);
  return Served::ready(std::move(jumped));
}

Result<> serve_putrootfh(Compound& compound) {
  const Exported* exported = compound.service.exports.at_root();
  const Admission admission =
      exported != nullptr ? exported->admit_or_complain(compound.call.peer) : Admission();
  // Whoever is not admitted finds an empty pseudo root.
  compound.cross_to(admission ? exported->tree.root() : PseudoTree::root(), admission);
  return {};
}

Result<> serve_getfh(Compound& compound) {
  return compound.reply(xdr_nfs_fh4, rpc::view_of(compound.handle().bytes()));
}

Result<> serve_savefh(Compound& compound) {
  compound.saved = compound.current;
  return {};
}

Result<> serve_restorefh(Compound& compound) {
  if (!compound.saved.is_set()) {
    return refuse(compound.has_sessions() ? NFS4ERR_NOFILEHANDLE : NFS4ERR_RESTOREFH);
  }
  compound.current = compound.saved;
  compound.known_attributes.reset();
  return {};
}

Served serve_lookup(Compound& compound, const LOOKUP4args& args) {
  CO_TRY(co_await compound.require_directory());
  const auto name = checked_name(args.objname);
  CO_TRY(name);
  co_return co_await move_to_entry(compound, *name);
}

Served serve_lookupp(Compound& compound) {
  CO_TRY(co_await compound.require_directory());
  co_return co_await move_to_parent(compound);
}

Served serve_secinfo(Compound& compound, const SECINFO4args& args) {
  const auto name = checked_name(args.name);
  CO_TRY(name);
  const Cursor directory = compound.current;
  CO_TRY(co_await move_to_entry(compound, *name));
  compound.cross_to(directory.handle, directory.admission);
  co_return reply_with_flavors(compound);
}

Served serve_secinfo_no_name(Compound& compound, const SECINFO_NO_NAME4args& style) {
  if (number_in(style) > SECINFO_STYLE4_PARENT) co_return refuse(NFS4ERR_INVAL);
  if (style == SECINFO_STYLE4_PARENT) CO_TRY(co_await move_to_parent(compound));
  co_return reply_with_flavors(compound);
}

}  // namespace casement::nfsd::v4
