#include "client/engine/scope.h"

#include <algorithm>

namespace casement::client::engine {
namespace {

// A healthy server replies within this, which spares the connection.
constexpr auto kRecallDelay = std::chrono::milliseconds(100);

}  // namespace

void Scopes::abandon_callers(const Error& why) {
  for (Scope& scope : scopes_) {
    if (scope.answer) scope.abandon(why);
  }
}

void Scopes::end(const Error& why) {
  ended_ = why;
  for (Scope& scope : scopes_) scope.abandon(why);
}

Scope::Loan::Loan(Scope& scope, rpc::Client& connection) : scope_(scope), connection_(connection) {
  scope.loans_.push_back(*this);
}

Scope::Loan::~Loan() {
  if (scope_.abandoned_) Loop::current().schedule(scope_.answer_job_);
}

Scope::Scope(Scopes& all, rpc::Credentials credentials)
    : credentials(std::move(credentials)), abandoned_(all.ended_) {
  all.scopes_.push_back(*this);
}

void Scope::abandon(Error why) {
  if (abandoned_) return;
  abandoned_ = std::move(why);
  woken_.notify_all();
  Loop::current().schedule(answer_job_);
  if (!loans_.empty()) recall_.start(kRecallDelay);
}

Result<> Scope::check() const {
  if (abandoned_) return std::unexpected(*abandoned_);
  if (locks_lost != nullptr && *locks_lost) {
    return fail(EIO,
                "the server dropped this file's locks, so others may have changed it; open and "
                "lock it again");
  }
  return {};
}

void Scope::answer_if_free() {
  if (!loans_.empty() || answered_ || !answer) return;
  answered_ = true;
  answer(*abandoned_);
}

// Revoking only the call's keys would gain nothing: the server's late access would then break the
// connection. Closing it ends access with every strategy, and the other calls are sent again.
void Scope::recall_loans() {
  for (const Loan& loan : loans_) {
    loan.connection_.abort({ECONNABORTED, "it was closed to take back an abandoned call's memory"});
  }
}

Task<Result<>> Scope::pause(Clock::duration delay) {
  bool elapsed = false;
  Timer timer([this, &elapsed] {
    elapsed = true;
    woken_.notify_all();
  });
  timer.start(delay);
  while (!elapsed && !abandoned_) co_await woken_.wait();
  co_return check();
}

Clock::duration Scope::delay_after(unsigned attempt) {
  return std::chrono::milliseconds(8U << std::min(attempt, 6U));
}

}  // namespace casement::client::engine
