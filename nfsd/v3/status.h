#pragma once

#include <rpc/nfs3.h>

#include <cerrno>
#include <cstdint>

namespace casement::nfsd::v3 {

// The error code for a listing whose size limit leaves no room for an entry.
inline constexpr int kTooSmall = EMSGSIZE;

// Whether the procedure may answer with this status.
bool may_return(uint32_t procedure, nfsstat3 status);

// The closest status to an error code that the procedure may answer with.
nfsstat3 status_for(uint32_t procedure, int error);

}  // namespace casement::nfsd::v3
