#include "rpc/backchannel.h"

#include "core/loop_thread.h"

namespace casement::rpc {
namespace {

std::atomic<uint64_t> last_channel_id = 0;

}  // namespace

Backchannel::Backchannel(bool is_rdma, Send send)
    : id_(++last_channel_id), is_rdma_(is_rdma), send_(std::move(send)) {}

Task<Result<std::vector<std::byte>>> Backchannel::call(CallHeader header, ConstBytes arguments,
                                                       Clock::duration timeout) {
  if (arguments.size() > kMaxCallbackBytes) co_return fail(EMSGSIZE);
  if (!open_) co_return fail(ENOTCONN);
  const auto alive = shared_from_this();
  Answer answer;
  Task<> task = exchange(std::move(header), arguments, timeout, answer);
  co_await run_on(loop_, std::move(task));
  co_return std::move(answer).value_or(fail(ENOTCONN));
}

Task<> Backchannel::exchange(CallHeader header, ConstBytes arguments, Clock::duration timeout,
                             Answer& answer) {
  Timer deadline([&] {
    if (!answer) answer = fail(ETIMEDOUT);
    changed_.notify_all();
  });
  deadline.start(timeout);
  while (open_ && !answer && in_flight_) co_await changed_.wait();
  if (!open_ || answer) co_return;

  // Xids differ between connections too, for a peer that caches its replies.
  header.xid = static_cast<uint32_t>(id_ << 20U) + ++calls_made_;
  std::vector<std::byte> message(kMaxCallHeaderBytes + arguments.size());
  Encoder encoder(message);
  put_call_header(encoder, header);
  encoder.put_encoded(arguments);
  message.resize(encoder.position());
  in_flight_ = header;
  awaited_ = &answer;
  send_(header.xid, std::move(message));
  while (open_ && !answer) co_await changed_.wait();
  if (awaited_ == &answer) awaited_ = nullptr;
}

bool Backchannel::take_reply(ConstBytes message) {
  if (calls_made_ == 0) return false;
  Decoder decoder(message);
  uint32_t xid = 0;
  uint32_t type = 0;
  if (!decoder.get(xid) || !decoder.get(type) || type != REPLY) return false;
  if (!in_flight_) return true;
  decoder.reset(message);
  if (const Result<> accepted = get_reply_header(decoder, *in_flight_); !accepted) {
    end_call(xid, fail(accepted.error().code));
  } else if (const ConstBytes results = decoder.rest(); results.size() > kMaxCallbackBytes) {
    end_call(xid, fail(EMSGSIZE));
  } else {
    end_call(xid, std::vector(results.begin(), results.end()));
  }
  return true;
}

void Backchannel::end_call(uint32_t xid, Result<std::vector<std::byte>> results) {
  if (!in_flight_ || in_flight_->xid != xid) return;
  in_flight_.reset();
  if (Answer* answer = std::exchange(awaited_, nullptr)) *answer = std::move(results);
  changed_.notify_all();
}

void Backchannel::close() {
  open_ = false;
  changed_.notify_all();
}

}  // namespace casement::rpc
