// Operations that move the current file handle.
#include "nfsd/v4/operations.h"

namespace casement::nfsd::v4 {
namespace {

Served move_to_entry(Compound& compound, std::string_view name) {
  const auto found = co_await compound.tree.lookup(compound.who(), compound.handle(), name);
  CO_TRY(found);
  compound.move_to(found->object.handle, found->object.attributes);
  co_return {};
}

Result<> reply_with_flavors(Compound& compound) {
  // Later versions use up the file handle.
  if (compound.has_sessions()) compound.move_to({});
  for (const int word : {2, AUTH_SYS, AUTH_NONE}) compound.results.put(static_cast<uint32_t>(word));
  return {};
}

bool is_opened(Registry& registry, ConstBytes handle) {
  const auto held = registry.lock();
  return registry.find_file(handle) != nullptr;
}

}  // namespace

Served serve_putfh(Compound& compound, const PUTFH4args& args) {
  if (args.object.size == 0 || args.object.size > store::kMaxHandleBytes) {
    co_return refuse(NFS4ERR_BADHANDLE);
  }
  store::Handle handle{.size = args.object.size};
  append(handle.data, rpc::bytes_of(args.object));
  compound.move_to(handle);
  // An open file's handle is known to be genuine, and must still do for CLOSE once the file is
  // gone.
  if (!is_opened(compound.registry, handle)) CO_TRY(co_await compound.attributes());
  co_return {};
}

Result<> serve_putrootfh(Compound& compound) {
  compound.move_to(compound.tree.root());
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
  if (compound.handle() == compound.tree.root()) co_return refuse(NFS4ERR_NOENT);
  co_return co_await move_to_entry(compound, "..");
}

Served serve_secinfo(Compound& compound, const SECINFO4args& args) {
  const auto name = checked_name(args.name);
  CO_TRY(name);
  CO_TRY(co_await compound.tree.lookup(compound.who(), compound.handle(), *name));
  co_return reply_with_flavors(compound);
}

Served serve_secinfo_no_name(Compound& compound, const SECINFO_NO_NAME4args& style) {
  if (number_in(style) > SECINFO_STYLE4_PARENT) co_return refuse(NFS4ERR_INVAL);
  if (style == SECINFO_STYLE4_PARENT) {
    if (compound.handle() == compound.tree.root()) co_return refuse(NFS4ERR_NOENT);
    CO_TRY(co_await move_to_entry(compound, ".."));
  }
  co_return reply_with_flavors(compound);
}

}  // namespace casement::nfsd::v4
