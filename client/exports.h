#pragma once

#include "client/node.h"
#include "client/path.h"
#include "client/url.h"

namespace casement::client {

struct Export {
  Names path;
  Handle root;
};

// Finds the export that holds the URL's path, by MOUNT v3. `nfs` is the connection to `server`.
Task<Result<Export>> find_export(const Url& url, transport::Address server, rpc::Client& nfs);

}  // namespace casement::client
