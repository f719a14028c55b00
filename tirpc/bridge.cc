#include "tirpc/bridge.h"

#include <future>

#include "casement/tirpc.h"
#include "core/log.h"

namespace casement::tirpc {
namespace {

thread_local std::string last_error;

Task<> run_and_tell(Task<> task, std::shared_ptr<std::promise<void>> ended) {
  co_await task;
  ended->set_value();
}

}  // namespace

SignalsBlocked::SignalsBlocked() {
  sigset_t blocked;
  sigfillset(&blocked);
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&blocked, fault);
  pthread_sigmask(SIG_BLOCK, &blocked, &before_);
}

SignalsBlocked::~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

Background::Background() {
  const SignalsBlocked blocked;
  thread_.emplace();
}

void Background::run(const std::function<Task<>()>& make_task) {
  const auto ended = std::make_shared<std::promise<void>>();
  const std::future<void> future = ended->get_future();
  thread_->loop().post(
      [this, &make_task, ended] { tasks_.spawn(run_and_tell(make_task(), ended)); });
  future.wait();
}

void report(const Error& error) {
  last_error = printable(error.message());
  errno = error.code;
}

XDR open_for_decoding(ConstBytes message) {
  const bytes_view view = rpc::view_of(message);
  XDR xdr{};
  xdrmem_create(&xdr, const_cast<char*>(view.data), view.size, XDR_DECODE);
  return xdr;
}

bool_t free_decoded(xdrproc_t codec, void* value) {
  XDR xdr{.x_op = XDR_FREE};
  return codec(&xdr, value);
}

}  // namespace casement::tirpc

const char* casement_rpc_error() { return casement::tirpc::last_error.c_str(); }
