#pragma once

#include <csignal>
#include <functional>
#include <optional>
#include <system_error>

#include "core/loop_thread.h"
#include "core/result.h"
#include "core/sync.h"
#include "rpc/codec.h"

// What both ends need between a blocking C program and our loops.
namespace casement::tirpc {

// Of encoded arguments, and of results: 1 MiB of data, with room for what surrounds it.
inline constexpr size_t kMaxBodyBytes = rpc::kMaxTransferBytes + (8 * kKiB);

// Threads that start while this exists leave the program's signals to the program's threads.
class SignalsBlocked : Pinned {
 public:
  SignalsBlocked();
  ~SignalsBlocked();

 private:
  sigset_t before_{};
};

// A loop on a thread of its own.
class Background : Pinned {
 public:
  Background();
  // Makes a task on that thread, and blocks until it has ended.
  void run(const std::function<Task<>()>& make_task);

 private:
  TaskGroup tasks_;
  std::optional<LoopThread> thread_;
};

// Sets errno and what casement_rpc_error() returns.
void report(const Error& error);

// Keeps exceptions, which mean exhausted memory or descriptors, out of C code.
template <class Function>
std::invoke_result_t<Function> without_exceptions(Function function) {
  try {
    return function();
  } catch (const std::system_error& error) {
    return fail(error.code().value(), error.what());
  } catch (const std::exception& error) {
    return fail(ENOMEM, error.what());
  }
}

XDR open_for_decoding(ConstBytes message);
bool_t free_decoded(xdrproc_t codec, void* value);

}  // namespace casement::tirpc
