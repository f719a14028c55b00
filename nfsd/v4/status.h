#pragma once

#include <rpc/nfs4.h>

#include <cstring>

#include "core/result.h"

namespace casement::nfsd::v4 {

// A failure that the protocol names. Its code is negative, to tell it from the store's errno
// values.
inline std::unexpected<Error> refuse(nfsstat4 status) { return fail(-static_cast<int>(status)); }

nfsstat4 status_of(const Result<>& result);

// An enumeration from the wire may hold any number, which C++ must not read as that type.
template <class Enum>
uint32_t number_in(const Enum& value) {
  static_assert(sizeof value == sizeof(uint32_t));
  uint32_t number = 0;
  std::memcpy(&number, &value, sizeof number);
  return number;
}

}  // namespace casement::nfsd::v4
