#pragma once

#include <memory>

#include "client/exports.h"
#include "client/nfs3.h"

namespace casement::client {

// Where a path leads, after its symlinks.
struct Location {
  Handle directory;
  std::string name;          // empty for a directory reached by .. or as the export
  std::optional<Node> node;  // none if the directory lacks the name
};

// A connection to the export that a URL lies in, on the current loop.
class Session : Pinned {
 public:
  static Task<Result<std::unique_ptr<Session>>> open(Url url);
  // Await it before destroying the session.
  Task<> close() { return connection_->close(); }

  rpc::Client& connection() const { return *connection_; }
  // Acts as this process's user.
  const Nfs3& nfs() const { return nfs_; }

  // Takes a path as a URL has it, starting with the export's. Its last name need not exist.
  Task<Result<Location>> locate(std::string path) const;
  // The sorted names in a directory, or the name of anything else.
  Task<Result<std::vector<std::string>>> list(std::string path) const;

  // Says that `action` failed on the path, why, and what to do about it.
  std::unexpected<Error> explain(std::string_view action, std::string_view path,
                                 const Error& error) const;

 private:
  Session(const Url& url, std::unique_ptr<rpc::Client> connection);
  Task<Result<>> attach(const Url& url, transport::Address server);
  Result<Names> inside_export(std::string_view path) const;

  std::string host_;
  std::unique_ptr<rpc::Client> connection_;
  Nfs3 nfs_;
  Export export_;
};

}  // namespace casement::client
