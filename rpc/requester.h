#pragma once

#include "rpc/client.h"

namespace casement::rpc {

// The part of making calls that is the same on every transport.
class Requester : public Client {
 protected:
  // A call that has been sent. If it outlasts the time-out, the connection closes.
  class Pending : public ListHook {
   public:
    Pending(Requester& requester, ClientCall& call);

    Task<Result<>> ended();
    void end(Result<> result);

    ClientCall& call;

   private:
    std::optional<Result<>> result_;
    Condition arrived_;
    Timer deadline_;
  };

  explicit Requester(const ClientOptions& options) : options(options) {}

  Pending* find_pending(uint32_t xid);
  const List<Pending>& pending_calls() const { return pending_; }
  void end_all(const Error& why);
  // Says which connection was lost, and why.
  Error describe_loss(const Error& why) const;

  const ClientOptions options;

 private:
  List<Pending> pending_;
};

Task<Result<std::unique_ptr<Client>>> connect_tcp(const ClientOptions& options);
Task<Result<std::unique_ptr<Client>>> connect_rdma(const ClientOptions& options);

}  // namespace casement::rpc
