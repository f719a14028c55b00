#include "rpc/client.h"

#include <fmt/core.h>

#include <random>

#include "rpc/requester.h"

namespace casement::rpc {

Task<Result<std::unique_ptr<Client>>> Client::connect(ClientOptions options) {
  if (options.protocol == Protocol::kRdma) co_return co_await connect_rdma(options);
  co_return co_await connect_tcp(options);
}

// A server's reply cache must not take this client's calls for those of an earlier run.
uint32_t Client::first_xid() { return std::random_device()(); }

ClientCall::ClientCall(Client& client, Procedure procedure, std::optional<Credentials> credentials,
                       std::optional<uint32_t> xid)
    : client_(client),
      header_{xid.value_or(client.next_xid_++), procedure, std::move(credentials)} {}

Task<Result<>> ClientCall::reserve(Sizes sizes) {
  sink_ = sizes.sink;
  const size_t call_bytes = kMaxCallHeaderBytes + round_up(sizes.arguments, kXdrUnit);
  size_t reply_bytes = kMaxReplyHeaderBytes + round_up(sizes.results, kXdrUnit);
  const size_t sink_bytes = round_up(sink_.size(), kXdrUnit);
  bulk_inline_ = client_.inlines_bulk(reply_bytes, sink_bytes);
  if (bulk_inline_) reply_bytes += sink_bytes;

  BufferPool& pool = client_.message_pool();
  if (call_bytes + reply_bytes > pool.largest()) {
    co_return fail(EMSGSIZE,
                   fmt::format("a call and its reply need {} bytes, and the connection has {}; "
                               "transfer less at a time",
                               call_bytes + reply_bytes, pool.largest()));
  }
  buffer_ = co_await pool.acquire(call_bytes + reply_bytes);
  reply_space_ = buffer_.bytes().subspan(call_bytes);
  arguments.move_to(buffer_.bytes().first(call_bytes));
  put_call_header(arguments, header_);
  co_return Result<>();
}

Task<Result<>> ClientCall::send() {
  if (!arguments.ok() || arguments.size() > kMaxMessageBytes) {
    co_return fail(EMSGSIZE, "the call's arguments are too long; send less at a time");
  }
  CO_TRY(co_await client_.exchange(*this));
  co_return get_reply_header(results, header_);
}

}  // namespace casement::rpc
