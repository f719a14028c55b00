// Operations that make, remove and move names.
#include <linux/limits.h>

#include "nfsd/v4/attributes.h"
#include "nfsd/v4/operations.h"

namespace casement::nfsd::v4 {
namespace {

Task<Result<store::Created>> make_object(Compound& compound, const createtype4& what,
                                         std::string_view name, store::NewAttributes attributes) {
  store::Tree& tree = compound.tree();
  store::NewSpecial special{.attributes = attributes};
  switch (number_in(what.type)) {
    case NF4DIR:
      co_return co_await tree.make_directory(compound.who(), compound.handle(), name, attributes);
    case NF4LNK:
      co_return co_await tree.make_symlink(compound.who(), compound.handle(), name,
                                           rpc::text_of(what.createtype4_u.linkdata), attributes);
    case NF4BLK:
    case NF4CHR:
      special.type =
          what.type == NF4BLK ? store::FileType::kBlockDevice : store::FileType::kCharacterDevice;
      special.device_major = what.createtype4_u.devdata.specdata1;
      special.device_minor = what.createtype4_u.devdata.specdata2;
      break;
    case NF4SOCK:
      special.type = store::FileType::kSocket;
      break;
    case NF4FIFO:
      special.type = store::FileType::kFifo;
      break;
    default:
      co_return refuse(NFS4ERR_BADTYPE);
  }
  co_return co_await tree.make_special(compound.who(), compound.handle(), name, special);
}

Task<bool> is_directory(store::Tree& tree, ConstBytes handle) {
  const auto attributes = co_await tree.attributes(handle);
  co_return attributes.has_value() && attributes->type == store::FileType::kDirectory;
}

}  // namespace

Served serve_create(Compound& compound, const CREATE4args& args) {
  const auto name = checked_name(args.objname);
  CO_TRY(name);
  const auto attributes = from_wire(args.createattrs, compound.minor_version);
  CO_TRY(attributes);
  const auto created = co_await make_object(compound, args.objtype, *name, *attributes);
  CO_TRY(created);
  compound.move_to(created->object.handle, created->object.attributes);
  Mask set = Mask(args.createattrs.attrmask).without({FATTR4_SIZE});
  if (args.objtype.type == NF4LNK) set = set.without({FATTR4_MODE});
  co_return compound.reply(xdr_CREATE4resok, {to_change_info(created->directory), set.wire()});
}

Served serve_link(Compound& compound, const LINK4args& args) {
  const auto name = checked_name(args.newname);
  CO_TRY(name);
  const auto linked = co_await compound.tree().link(compound.who(), compound.saved.handle,
                                                    compound.handle(), *name);
  CO_TRY(linked);
  co_return compound.reply(xdr_change_info4, compound.changed(linked->directory));
}

Served serve_readlink(Compound& compound) {
  const Bytes space = compound.take_bulk(PATH_MAX);
  if (space.size() < PATH_MAX) co_return compound.shortage(NFS4ERR_REP_TOO_BIG);
  const auto target = co_await compound.tree().read_link(compound.handle(), space);
  if (!target && target.error().code == EINVAL && compound.has_sessions()) {
    co_return refuse(NFS4ERR_WRONG_TYPE);
  }
  CO_TRY(target);
  co_return compound.reply(xdr_linktext4, rpc::view_of(space.first(target->count)));
}

Served serve_remove(Compound& compound, const REMOVE4args& args) {
  const auto name = checked_name(args.target);
  CO_TRY(name);
  auto change = co_await compound.tree().remove(compound.who(), compound.handle(), *name);
  if (!change && change.error().code == EISDIR) {
    change = co_await compound.tree().remove_directory(compound.who(), compound.handle(), *name);
  }
  CO_TRY(change);
  co_return compound.reply(xdr_change_info4, compound.changed(*change));
}

Served serve_rename(Compound& compound, const RENAME4args& args) {
  const auto from = checked_name(args.oldname);
  CO_TRY(from);
  const auto to = checked_name(args.newname);
  CO_TRY(to);
  const auto renamed = co_await compound.tree().rename(compound.who(), compound.saved.handle, *from,
                                                       compound.handle(), *to);
  if (renamed) {
    co_return compound.reply(xdr_RENAME4resok,
                             {to_change_info(renamed->from), compound.changed(renamed->to)});
  }
  // The protocol has one status for a target of the wrong kind. ENOTDIR can mean that, too.
  const int error = renamed.error().code;
  bool wrong_kind = error == EISDIR;
  if (error == ENOTDIR) {
    wrong_kind = co_await is_directory(compound.tree(), compound.saved.handle);
    if (wrong_kind) wrong_kind = co_await is_directory(compound.tree(), compound.handle());
  }
  co_return fail(wrong_kind ? EEXIST : error);
}

}  // namespace casement::nfsd::v4
