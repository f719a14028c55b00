#pragma once

#include <rpc/nfs3.h>

#include "core/result.h"
#include "rpc/codec.h"
#include "store/types.h"

// Between the store's values and those on the wire.
namespace casement::nfsd::v3 {

inline ConstBytes handle_of(nfs_fh3 handle) { return rpc::bytes_of(handle.data); }

// Both point into the handle.
inline nfs_fh3 to_fh(const store::Handle& handle) { return {rpc::view_of(handle.bytes())}; }
post_op_fh3 to_post_op(const store::Handle& handle);

fattr3 to_fattr(const store::Attributes& attributes);
post_op_attr to_post_op(const store::Attributes& attributes);
wcc_data to_wcc(const store::Change& change);

inline store::Time from_wire(nfstime3 time) { return {time.seconds, time.nseconds}; }
Result<store::NewAttributes> from_wire(const sattr3& wanted);

}  // namespace casement::nfsd::v3
