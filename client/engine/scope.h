#pragma once

#include "client/engine/types.h"
#include "rpc/client.h"

namespace casement::client::engine {

class Scopes;

// Whom a piece of work is for, and whether it is still wanted.
//
// When a call is abandoned, its caller hears as soon as nothing is on loan to a connection. The
// work itself runs on to its next check(), so that it leaves the protocol's state in order.
class Scope : public ListHook, Pinned {
 public:
  // Marks the time in which a connection may touch the caller's memory, or expose any.
  class Loan : public ListHook, Pinned {
   public:
    Loan(Scope& scope, rpc::Client& connection);
    ~Loan();

   private:
    friend class Scope;
    Scope& scope_;
    rpc::Client& connection_;
  };

  Scope(Scopes& all, rpc::Credentials credentials);

  void abandon(Error why);
  Result<> check() const;
  // Whether the caller has been told of a failure, and has its memory back.
  bool answered() const { return answered_; }

  // Both end early, and fail, if the scope is abandoned.
  Task<Result<>> pause(Clock::duration delay);
  Task<Result<>> back_off(unsigned attempt) { return pause(delay_after(attempt)); }
  static Clock::duration delay_after(unsigned attempt);

  rpc::Credentials credentials;
  bool credentials_given = false;
  bool reconnects = true;  // if not, the first loss of a connection fails the work
  // If set, nothing more is sent once it turns true: the locks that guard the work are gone.
  const bool* locks_lost = nullptr;
  std::string obstacle;  // why the work is waiting, for the message of a time-out
  std::function<void(const Error&)> answer;  // none for the client's own work

 private:
  void answer_if_free();
  void recall_loans();

  std::optional<Error> abandoned_;
  bool answered_ = false;
  List<Loan> loans_;
  Condition woken_;
  Job answer_job_{[this] { answer_if_free(); }};
  Timer recall_{[this] { recall_loans(); }};
};

// All of a client's scopes.
class Scopes : Pinned {
 public:
  void abandon_callers(const Error& why);
  // Abandons every scope, also those made later.
  void end(const Error& why);
  bool ended() const { return ended_.has_value(); }

 private:
  friend class Scope;
  List<Scope> scopes_;
  std::optional<Error> ended_;
};

}  // namespace casement::client::engine
