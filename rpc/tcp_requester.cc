#include <algorithm>

#include "rpc/record.h"
#include "rpc/requester.h"

namespace casement::rpc {
namespace {

class TcpRequester final : public Requester {
 public:
  TcpRequester(const ClientOptions& options, std::unique_ptr<transport::TcpStream> stream)
      : Requester(options),
        stream_(std::move(stream)),
        data_(std::max(options.data_bytes, BufferPool::size_to_hold(kMaxTransferBytes))),
        messages_(data_.arena().size() + BufferPool::size_to_hold(2 * kMaxMessageBytes)) {
    reader_.spawn(read_replies());
  }

  BufferPool& data_pool() override { return data_; }
  std::string description() const override { return "tcp"; }

  Task<> close() override {
    abort({ECANCELED, "it was closed"});
    return reader_.join();
  }

 private:
  BufferPool& message_pool() override { return messages_; }
  bool inlines_bulk(size_t /*reply_bytes*/, size_t /*bulk_bytes*/) const override { return true; }
  bool alive() const override { return !stream_->failure(); }
  void abort(Error why) override { stream_->close(std::move(why)); }

  Task<Result<>> exchange(ClientCall& call) override {
    co_await turns_.acquire();
    Result<> result;
    if (stream_->failure()) {
      result = std::unexpected(describe_loss(*stream_->failure()));
    } else {
      Pending pending(*this, call);
      // A failure closes the stream, and the reader then ends every call.
      (void)co_await write_record(*stream_, call.arguments);
      result = co_await pending.ended();
    }
    turns_.release();
    co_return result;
  }

  Task<> read_replies() {
    Result<> result;
    while (result) result = co_await read_reply();
    abort(result.error());
    end_all(*stream_->failure());
  }

  Task<Result<>> read_reply() {
    CO_TRY(co_await records_.begin());
    uint32_t xid = 0;
    const Bytes xid_bytes = std::as_writable_bytes(std::span(&xid, 1));
    Result<size_t> count = co_await records_.read(xid_bytes);
    CO_TRY(count);
    Pending* pending = *count == sizeof xid ? find_pending(ntohl(xid)) : nullptr;
    if (pending == nullptr)
      co_return fail(EPROTO, "it answered a call that was not made; check the port");
    ClientCall& call = pending->call;
    count = co_await records_.read_rest(append(call.reply_space(), xid_bytes));
    CO_TRY(count);
    call.results.reset(call.reply_space().first(sizeof xid + *count));
    call.results.direct_bulk_to(call.sink(), std::nullopt);
    pending->end({});
    co_return Result<>();
  }

  std::unique_ptr<transport::TcpStream> stream_;
  RecordReader records_{*stream_};
  BufferPool data_;
  BufferPool messages_;
  Semaphore turns_{options.max_calls};
  TaskGroup reader_;
};

}  // namespace

Task<Result<std::unique_ptr<Client>>> connect_tcp(const ClientOptions& options) {
  auto stream = co_await transport::TcpStream::connect(
      options.server, options.connect_timeout.value_or(options.timeout));
  CO_TRY(stream);
  co_return std::make_unique<TcpRequester>(options, std::move(*stream));
}

}  // namespace casement::rpc
