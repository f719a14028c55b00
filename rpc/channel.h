#pragma once

#include <memory>
#include <vector>

#include "core/loop.h"
#include "core/task.h"
#include "rpc/message.h"

namespace casement::rpc {

// The connection that a call came on. Any thread may use it, and keep it after it has closed.
class Channel : Pinned {
 public:
  // The most that a callback's arguments or results may hold: both always fit an RDMA Send.
  static constexpr size_t kMaxCallbackBytes = 860;

  virtual ~Channel() = default;

  // No two connections of a process have the same.
  virtual uint64_t id() const = 0;
  virtual bool open() const = 0;
  virtual bool is_rdma() const = 0;

  // Calls the peer in the backward direction (RFC 8167), from any loop, and returns the encoded
  // results. Only for a peer that has said it takes callbacks. One is in flight at a time, and the
  // wait for a turn counts against `timeout`. Fails with ETIMEDOUT, ENOTCONN, EMSGSIZE or the
  // peer's refusal, none of which disturbs the connection. The header's xid is ignored.
  virtual Task<Result<std::vector<std::byte>>> call(CallHeader header, ConstBytes arguments,
                                                    Clock::duration timeout) = 0;
};

}  // namespace casement::rpc
