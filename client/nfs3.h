#pragma once

#include <string>
#include <vector>

#include "client/node.h"
#include "rpc/client.h"

namespace casement::client {

inline std::unexpected<Error> bad_reply(std::string_view fault) {
  return fail(EPROTO, "the server's reply " + std::string(fault) + "; check the server");
}

// A server may put any number in an enum, so none is ever read as one.
template <class Enum>
uint32_t number_in(const Enum& value) {
  uint32_t number = 0;
  static_assert(sizeof value == sizeof number);
  std::memcpy(&number, &value, sizeof number);
  return number;
}

// NFSv3 operations by one user on one connection. It is a cheap value, and any number of its calls
// may be in flight. Arguments must outlive the call. A server's refusal is an Error with only a
// code.
class Nfs3 {
 public:
  static constexpr size_t kMaxListingBytes = 1024 * kMiB;

  // `patience` is how long to keep retrying a call that the server puts off.
  Nfs3(rpc::Client& connection, rpc::Credentials credentials, Clock::duration patience)
      : connection_(connection), credentials_(std::move(credentials)), patience_(patience) {}

  // Asks for the limits that read() and write() keep to. Call it before them.
  Task<Result<>> negotiate(const Handle& root);
  const Limits& limits() const { return limits_; }

  Task<Result<Attributes>> attributes(const Handle& file) const;
  Task<Result<>> change(const Handle& file, const AttributeChanges& changes) const;
  Task<Result<bool>> may_modify(const Handle& file) const;
  Task<Result<Node>> lookup(const Handle& directory, std::string_view name) const;
  Task<Result<std::string>> read_link(const Handle& link) const;
  // Sorted, and without . and .. Fails if the names would take more than `max_bytes` of memory.
  Task<Result<std::vector<std::string>>> list(const Handle& directory,
                                              size_t max_bytes = kMaxListingBytes) const;

  // Fails if the name exists.
  Task<Result<Handle>> create(const Handle& directory, std::string_view name, uint32_t mode) const;
  Task<Result<>> remove(const Handle& directory, std::string_view name) const;
  Task<Result<>> rename(const Handle& from_directory, std::string_view from,
                        const Handle& to_directory, std::string_view to) const;

  // The bytes lie in the connection's data_pool(). A read is short only at the end of the file.
  Task<Result<size_t>> read(const Handle& file, Bytes into, uint64_t offset) const;
  Task<Result<>> write(const Handle& file, ConstBytes data, uint64_t offset, Stability stability,
                       Uncommitted& uncommitted) const;
  // The writes are safe if this succeeds and `uncommitted` has lost nothing.
  Task<Result<>> commit(const Handle& file, Uncommitted& uncommitted) const;

 private:
  template <class T, class Arguments, class Results, class Use>
  Task<Result<T>> call(uint32_t procedure, rpc::Codec<Arguments> put, Arguments arguments,
                       rpc::Codec<Results> get, Use use, rpc::ClientCall::Sizes sizes) const;

  rpc::Client& connection_;
  rpc::Credentials credentials_;
  Clock::duration patience_;
  Limits limits_;
};

}  // namespace casement::client
