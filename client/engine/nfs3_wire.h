#pragma once

#include <rpc/nfs3.h>

#include "client/engine/dialect.h"

// Between the client's values and those of NFSv3.
namespace casement::client::engine::v3 {

inline nfs_fh3 on_wire(const Handle& handle) { return {rpc::view_of(handle.bytes())}; }
inline diropargs3 on_wire(const Handle& directory, std::string_view name) {
  return {on_wire(directory), rpc::view_of(name)};
}
// Times outside 1970 to 2106 become the nearest that fits.
sattr3 on_wire(const Changes& changes);

Result<Handle> from_wire(const nfs_fh3& handle);
Result<Attributes> from_wire(const fattr3& wire);
// Leaves `into` alone if the server sent none.
Result<> take(const post_op_attr& wire, std::optional<Attributes>& into);
Result<> get_page(rpc::Decoder& reply, bool with_attributes, Page& page);

}  // namespace casement::client::engine::v3
