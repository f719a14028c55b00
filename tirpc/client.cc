// A libtirpc CLIENT whose calls travel over rpc::Client.
#include "rpc/client.h"

#include <fmt/core.h>

#include <algorithm>

#include "casement/tirpc.h"
#include "tirpc/bridge.h"

namespace casement::tirpc {
namespace {

constexpr timeval kUsualTimeout{25, 0};  // rpcgen's
constexpr time_t kLongestSeconds = 100'000'000;

bool_t no_data(XDR* /*xdr*/, ...) { return TRUE; }

bool is_valid(const timeval& time) {
  return time.tv_sec >= 0 && time.tv_usec >= 0 && time.tv_usec <= 1'000'000;
}

bool is_zero(const timeval& time) { return time.tv_sec == 0 && time.tv_usec == 0; }

Clock::duration duration_of(const timeval& time) {
  return std::chrono::seconds(std::min(time.tv_sec, kLongestSeconds)) +
         std::chrono::microseconds(time.tv_usec);
}

// One clnt_call(), and how it ended.
struct Invocation {
  void fail(clnt_stat why, Error error) {
    status.re_status = why;
    status.re_errno = error.code;
    cause = std::move(error);
  }

  rpc::Procedure procedure;
  AUTH* auth;
  xdrproc_t put_arguments;
  void* arguments;
  xdrproc_t get_results;
  void* results;
  Clock::duration timeout{};
  bool one_way = false;
  uint32_t xid = 0;
  rpc_err status{};
  Error cause;
};

bool_t put_call(XDR* xdr, Invocation* call) {
  rpc_msg header{.rm_xid = call->xid};
  header.rm_call.cb_prog = call->procedure.program;
  header.rm_call.cb_vers = call->procedure.version;
  return xdr_callhdr(xdr, &header) && xdr_u_int32_t(xdr, &call->procedure.number) &&
         AUTH_MARSHALL(call->auth, xdr) && call->put_arguments(xdr, call->arguments);
}

void get_reply(ConstBytes message, Invocation& call) {
  XDR xdr = open_for_decoding(message);
  std::array<char, MAX_AUTH_BYTES> verifier{};
  rpc_msg reply{};
  reply.acpted_rply.ar_verf.oa_base = verifier.data();
  reply.acpted_rply.ar_results.proc = no_data;
  if (!xdr_replymsg(&xdr, &reply) || reply.rm_xid != call.xid) {
    return call.fail(RPC_CANTDECODERES, {EPROTO, "the reply is not valid RPC; check the port"});
  }
  _seterr_reply(&reply, &call.status);
  if (call.status.re_status == RPC_SUCCESS && !call.get_results(&xdr, call.results)) {
    call.fail(RPC_CANTDECODERES,
              {EBADMSG, "cannot decode the results; check that both ends use the same .x file"});
  }
}

class RdmaClient : Pinned {
 public:
  RdmaClient(rpcprog_t program, rpcvers_t version, transport::Strategy strategy, size_t max_results)
      : program_(program), version_(version), max_results_(max_results) {
    options_.protocol = rpc::Protocol::kRdma;
    options_.strategy = strategy;
    options_.timeout = std::chrono::seconds(2 * kLongestSeconds);  // each call has its own
    options_.max_calls = 1;
    options_.data_bytes = 0;
    options_.least_message_bytes =
        BufferPool::size_to_hold(kMaxBodyBytes + max_results + kPageBytes);
  }

  ~RdmaClient() {
    background_.run([this] { return disconnect(); });
  }

  // Keeps to the first address that answers.
  Result<> connect(const std::vector<transport::Address>& addresses) {
    Result<> result = fail(EHOSTUNREACH);
    for (const transport::Address& address : addresses) {
      options_.server = address;
      background_.run([&] { return reconnect(duration_of(kUsualTimeout), result); });
      if (result) break;
    }
    handle.cl_netid = const_cast<char*>(options_.server.is_ipv6() ? "rdma6" : "rdma");
    return result;
  }

  CLIENT handle{.cl_auth = authnone_create(), .cl_ops = operations(), .cl_private = this};

 private:
  static RdmaClient& of(CLIENT* handle) { return *static_cast<RdmaClient*>(handle->cl_private); }

  static CLIENT::clnt_ops* operations() {
    static CLIENT::clnt_ops table{
        .cl_call =
            [](CLIENT* handle, rpcproc_t procedure, xdrproc_t put, void* arguments, xdrproc_t get,
               void* results, timeval timeout) {
              return of(handle).call(procedure, put, arguments, get, results, timeout);
            },
        .cl_abort = [](CLIENT* /*handle*/) {},
        .cl_geterr =
            [](CLIENT* handle, rpc_err* status) {
              const std::scoped_lock lock(of(handle).mutex_);
              *status = of(handle).status_;
            },
        .cl_freeres = [](CLIENT* /*handle*/, xdrproc_t codec,
                         void* results) { return free_decoded(codec, results); },
        .cl_destroy = [](CLIENT* handle) { delete &of(handle); },
        .cl_control = [](CLIENT* handle, u_int request, void* value) -> bool_t {
          return value != nullptr && of(handle).control(request, value);
        }};
    return &table;
  }

  clnt_stat call(rpcproc_t procedure, xdrproc_t put, void* arguments, xdrproc_t get, void* results,
                 timeval timeout) {
    const std::scoped_lock lock(mutex_);
    if (!timeout_is_set_ && is_valid(timeout)) timeout_ = timeout;
    Invocation call{{program_, version_, procedure}, handle.cl_auth,
                    put != nullptr ? put : no_data,  arguments,
                    get != nullptr ? get : no_data,  results};
    call.one_way = is_zero(timeout) || is_zero(timeout_);
    call.timeout = duration_of(call.one_way ? kUsualTimeout : timeout_);
    background_.run([&] { return invoke(call); });
    // As over TCP: a batched call succeeds, and any other that does not wait times out.
    if (call.one_way && call.status.re_status == RPC_SUCCESS && get != nullptr) {
      call.fail(RPC_TIMEDOUT, {ETIMEDOUT, "the call was sent, with a time-out of zero"});
    }
    status_ = call.status;
    if (status_.re_status != RPC_SUCCESS) report(call.cause);
    return status_.re_status;
  }

  bool control(u_int request, void* value) {
    const std::scoped_lock lock(mutex_);
    switch (request) {
      case CLSET_TIMEOUT:
        if (!is_valid(*static_cast<timeval*>(value))) return false;
        timeout_ = *static_cast<timeval*>(value);
        timeout_is_set_ = true;
        return true;
      case CLGET_TIMEOUT:
        *static_cast<timeval*>(value) = timeout_;
        return true;
      case CLGET_SERVER_ADDR:
        std::memcpy(value, options_.server.raw(), options_.server.size());
        return true;
      case CLGET_SVC_ADDR:
        *static_cast<netbuf*>(value) = {options_.server.size(), options_.server.size(),
                                        const_cast<sockaddr*>(options_.server.raw())};
        return true;
      case CLGET_PROG:
      case CLGET_VERS:
        *static_cast<uint32_t*>(value) = request == CLGET_PROG ? program_ : version_;
        return true;
      case CLSET_PROG:
      case CLSET_VERS:
        (request == CLSET_PROG ? program_ : version_) = *static_cast<uint32_t*>(value);
        return true;
      default:
        return false;
    }
  }

  Task<> disconnect() {
    if (connection_) co_await connection_->close();
    connection_.reset();
  }

  Task<> reconnect(Clock::duration timeout, Result<>& result) {
    co_await disconnect();
    options_.connect_timeout = timeout;
    auto made = co_await rpc::Client::connect(options_);
    if (made) connection_ = std::move(*made);
    result = made ? Result<>() : std::unexpected(made.error());
  }

  // A call is never sent twice, since it may not be safe to repeat. Only the next one reconnects.
  Task<> invoke(Invocation& call) {
    const enum_t flavor = call.auth->ah_cred.oa_flavor;
    if (flavor != AUTH_NONE && flavor != AUTH_SYS) {
      call.fail(RPC_AUTHERROR, {EOPNOTSUPP, "cl_auth must be AUTH_NONE or AUTH_SYS over RDMA"});
      call.status.re_why = AUTH_FAILED;
      co_return;
    }
    const size_t argument_bytes = xdr_sizeof(call.put_arguments, call.arguments);
    if (argument_bytes > kMaxBodyBytes) {
      co_return call.fail(
          RPC_CANTENCODEARGS,
          {EMSGSIZE,
           fmt::format("the arguments take {} bytes, and the limit is {}; send less at a time",
                       argument_bytes, kMaxBodyBytes)});
    }
    const Clock::time_point due = Clock::now() + call.timeout;
    Result<> connected;
    if (!connection_ || !connection_->alive()) co_await reconnect(call.timeout, connected);
    if (!connected) co_return call.fail(RPC_CANTSEND, connected.error());
    Timer deadline([this] {
      connection_->abort(
          {ETIMEDOUT,
           "no reply in time; check the server, or raise the time-out with CLSET_TIMEOUT"});
    });
    deadline.start(due - Clock::now());
    co_await exchange(call, argument_bytes);
  }

  // libtirpc writes and reads the headers, so that credentials and errors are exactly its own.
  Task<> exchange(Invocation& call, size_t argument_bytes) {
    rpc::ClientCall message(*connection_, call.procedure, std::nullopt);
    const rpc::ClientCall::Sizes sizes{MAX_AUTH_BYTES + argument_bytes, max_results_};
    Result<> result = co_await message.reserve(sizes);
    if (!result) co_return call.fail(RPC_CANTSEND, result.error());
    call.xid = message.xid();
    message.arguments.rewind(0);
    if (!message.arguments.put(put_call, call)) {
      co_return call.fail(RPC_CANTENCODEARGS,
                          {EINVAL, "cannot encode the arguments; check them against the .x file"});
    }
    result = co_await message.send();
    if (!result) call.cause = result.error();
    if (!message.results.message().empty()) {
      if (!call.one_way) get_reply(message.results.message(), call);
    } else if (call.cause.code == EPROTO && connection_->alive()) {
      call.fail(RPC_CANTRECV,
                {EMSGSIZE, fmt::format("the server refused the call's chunks, most likely because "
                                       "its results exceed max_results ({} bytes); raise that",
                                       max_results_)});
    } else {
      call.fail(call.cause.code == ETIMEDOUT ? RPC_TIMEDOUT : RPC_CANTRECV, call.cause);
    }
  }

  std::mutex mutex_;  // calls take turns, as on libtirpc's own clients
  rpcprog_t program_;
  rpcvers_t version_;
  size_t max_results_;
  timeval timeout_ = kUsualTimeout;
  bool timeout_is_set_ = false;
  rpc_err status_{};
  rpc::ClientOptions options_;
  std::unique_ptr<rpc::Client> connection_;
  Background background_;
};

Result<CLIENT*> create_client(const char* host, uint16_t port, rpcprog_t program, rpcvers_t version,
                              const char* strategy_name, size_t max_results) {
  if (host == nullptr || port == 0) return fail(EINVAL, "give the server's host and its RDMA port");
  if (max_results > kMaxBodyBytes) {
    return fail(EINVAL,
                fmt::format("max_results must be at most {}, not {}", kMaxBodyBytes, max_results));
  }
  auto strategy = transport::parse_strategy(strategy_name != nullptr ? strategy_name : "auto");
  TRY(strategy);
  auto addresses = transport::Address::resolve(host, port);
  if (!addresses) rpc_createerr.cf_stat = RPC_UNKNOWNHOST;
  TRY(addresses);
  auto client = std::make_unique<RdmaClient>(program, version, *strategy,
                                             max_results != 0 ? max_results : kMaxBodyBytes);
  TRY(client->connect(*addresses));
  return &client.release()->handle;
}

}  // namespace
}  // namespace casement::tirpc

CLIENT* casement_clnt_create(const char* host, uint16_t port, rpcprog_t program, rpcvers_t version,
                             const char* strategy, size_t max_results) {
  using namespace casement::tirpc;
  rpc_createerr.cf_stat = RPC_SYSTEMERROR;
  const auto client = without_exceptions(
      [&] { return create_client(host, port, program, version, strategy, max_results); });
  if (client) {
    rpc_createerr.cf_stat = RPC_SUCCESS;
    return *client;
  }
  rpc_createerr.cf_error.re_errno = client.error().code;
  report(client.error());
  return nullptr;
}
