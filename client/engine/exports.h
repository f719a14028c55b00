#pragma once

#include "client/engine/dialect.h"

namespace casement::client::engine {

// Finds the server's MOUNT service, which may be on `nfs` itself.
Task<Result<Link*>> find_mount_service(Scope& scope, Commons& commons, Link& nfs);
// Finds the export that holds the path.
Task<Result<Export>> find_export(Scope& scope, Link& mount, const Names& path);

}  // namespace casement::client::engine
