#pragma once

#include <atomic>
#include <functional>
#include <optional>

#include "core/sync.h"
#include "rpc/channel.h"

namespace casement::rpc {

// A responder's side of its Channel. All that Channel does not declare belongs to its loop.
//
// The backward direction has one credit. Only a reply returns it, so a peer that is slow to answer
// can never overrun the one Receive that is set aside for replies.
class Backchannel final : public Channel, public std::enable_shared_from_this<Backchannel> {
 public:
  static constexpr uint32_t kCredits = 1;
  // Starts sending a whole RPC message.
  using Send = std::function<void(uint32_t xid, std::vector<std::byte> message)>;

  Backchannel(bool is_rdma, Send send);

  uint64_t id() const override { return id_; }
  bool open() const override { return open_; }
  bool is_rdma() const override { return is_rdma_; }
  Task<Result<std::vector<std::byte>>> call(CallHeader header, ConstBytes arguments,
                                            Clock::duration timeout) override;

  // False if the message is for the fore channel: it is no reply, or nothing was ever asked.
  bool take_reply(ConstBytes message);
  // Ends the call in flight, if it has this xid.
  void end_call(uint32_t xid, Result<std::vector<std::byte>> results);
  // Nothing is sent after this.
  void close();

 private:
  using Answer = std::optional<Result<std::vector<std::byte>>>;
  Task<> exchange(CallHeader header, ConstBytes arguments, Clock::duration timeout, Answer& answer);

  const uint64_t id_;
  const bool is_rdma_;
  const Send send_;
  Loop& loop_ = Loop::current();
  std::atomic<bool> open_ = true;

  uint32_t calls_made_ = 0;
  std::optional<CallHeader> in_flight_;
  Answer* awaited_ = nullptr;  // null once the caller has given up
  Condition changed_;
};

}  // namespace casement::rpc
