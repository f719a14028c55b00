#pragma once

#include <rpc/nfs4.h>

#include "core/result.h"
#include "rpc/wire_enum.h"

namespace casement::nfsd::v4 {

// A failure that the protocol names. Its code is negative, to tell it from the store's errno
// values.
inline std::unexpected<Error> refuse(nfsstat4 status) { return fail(-static_cast<int>(status)); }

nfsstat4 status_of(const Result<>& result);

using rpc::number_in;

}  // namespace casement::nfsd::v4
