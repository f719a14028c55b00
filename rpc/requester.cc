#include "rpc/requester.h"

#include <fmt/core.h>

#include <algorithm>

namespace casement::rpc {

Requester::Pending::Pending(Requester& requester, ClientCall& call)
    : call(call), deadline_([&requester] {
        const std::chrono::duration<double> seconds = requester.options.timeout;
        requester.abort({ETIMEDOUT, fmt::format("no reply within {:g} s; check the server and the "
                                                "link, or raise the time-out",
                                                seconds.count())});
      }) {
  requester.pending_.push_back(*this);
  deadline_.start(requester.options.timeout);
}

Task<Result<>> Requester::Pending::ended() {
  while (!result_) co_await arrived_.wait();
  co_return std::move(*result_);
}

void Requester::Pending::end(Result<> result) {
  unlink();
  result_ = std::move(result);
  arrived_.notify_all();
}

// Replies come nearly in order, so the search ends at once.
Requester::Pending* Requester::find_pending(uint32_t xid) {
  const auto found = std::find_if(pending_.begin(), pending_.end(), [xid](const Pending& pending) {
    return pending.call.xid() == xid;
  });
  return found == pending_.end() ? nullptr : &*found;
}

void Requester::end_all(const Error& why) {
  while (!pending_.empty()) pending_.front().end(std::unexpected(describe_loss(why)));
}

Error Requester::describe_loss(const Error& why) const {
  return {why.code,
          fmt::format("lost the connection to {}: {}{}", options.server.text(), why.message(),
                      why.detail.empty() ? "; check that the server is running" : "")};
}

}  // namespace casement::rpc
