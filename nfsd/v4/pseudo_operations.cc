// What each operation does in a pseudo directory, where there is no tree to ask.
#include "nfsd/v4/catalog.h"

namespace casement::nfsd::v4 {
namespace {

// Every entry is a directory.
Result<> open_in_pseudo_directory(const Compound& compound, const OPEN4args& args) {
  if (args.claim.claim != CLAIM_NULL) return refuse(NFS4ERR_ISDIR);
  const auto name = checked_name(args.claim.open_claim4_u.file);
  TRY(name);
  if (compound.pseudo().find(compound.handle(), *name)) return refuse(NFS4ERR_ISDIR);
  return refuse(number_in(args.openhow.opentype) == OPEN4_CREATE ? NFS4ERR_ROFS : NFS4ERR_NOENT);
}

}  // namespace

Served serve_in_pseudo_directory(Compound& compound, const nfs_argop4& operation) {
  const Description& description = describe(operation.argop, compound.minor_version);
  switch (description.number) {
    case OP_ACCESS:
    case OP_GETATTR:
    case OP_GETFH:
    case OP_LOOKUP:
    case OP_LOOKUPP:
    case OP_NVERIFY:
    case OP_READDIR:
    case OP_SAVEFH:
    case OP_SECINFO:
    case OP_SECINFO_NO_NAME:
    case OP_VERIFY:
      co_return co_await description.handler(compound, operation);
    case OP_OPEN:
      co_return open_in_pseudo_directory(compound, operation.nfs_argop4_u.opopen);
    case OP_CREATE:
    case OP_LINK:
    case OP_REMOVE:
    case OP_RENAME:
    case OP_SETATTR:
      co_return refuse(NFS4ERR_ROFS);
    case OP_CLOSE:
    case OP_DELEGRETURN:
    case OP_LOCK:
    case OP_LOCKU:
    case OP_OPEN_CONFIRM:
    case OP_OPEN_DOWNGRADE:
      co_return refuse(NFS4ERR_BAD_STATEID);
    case OP_GETXATTR:
    case OP_LISTXATTRS:
    case OP_REMOVEXATTR:
    case OP_SETXATTR:
      co_return refuse(NFS4ERR_NOTSUPP);
    case OP_READLINK:
      co_return refuse(compound.has_sessions() ? NFS4ERR_WRONG_TYPE : NFS4ERR_INVAL);
    case OP_CLONE:
    case OP_COPY:
      co_return refuse(NFS4ERR_WRONG_TYPE);
    default:
      co_return refuse(NFS4ERR_ISDIR);
  }
}

}  // namespace casement::nfsd::v4
