#include <arpa/inet.h>
#include <gmock/gmock.h>
#include <poll.h>

#include <atomic>
#include <thread>

#include "casement/tirpc.h"
#include "tests/fabric/fabric.h"
#include "tirpc/bridge.h"

namespace casement::tirpc {
namespace {

using testing::HasSubstr;

constexpr rpcprog_t kProgram = 0x20000077;
constexpr timeval kPatient{200, 0};
// Each takes a string.
enum Procedure : rpcproc_t { kEcho = 1, kDouble, kWho, kSilent, kTooWeak };

bool_t xdr_text(XDR* xdr, char** text) { return xdr_string(xdr, text, UINT_MAX); }
const auto kText = reinterpret_cast<xdrproc_t>(xdr_text);

std::atomic<int> dispatched;

std::string describe_caller(const svc_req& request) {
  const auto* address = static_cast<sockaddr_in*>(svc_getrpccaller(request.rq_xprt)->buf);
  std::array<char, INET_ADDRSTRLEN> host{};
  std::string who = inet_ntop(AF_INET, &address->sin_addr, host.data(), host.size());
  if (request.rq_cred.oa_flavor != AUTH_SYS) return who;
  const auto& credentials = *static_cast<authunix_parms*>(request.rq_clntcred);
  return who + " " + credentials.aup_machname + " " + std::to_string(credentials.aup_uid);
}

void dispatch(svc_req* request, SVCXPRT* transport) {
  ++dispatched;
  if (request->rq_proc > kTooWeak) return svcerr_noproc(transport);
  if (request->rq_proc == kTooWeak) return svcerr_weakauth(transport);
  char* argument = nullptr;
  if (!svc_getargs(transport, kText, &argument)) return svcerr_decode(transport);
  std::string result = request->rq_proc == kWho ? describe_caller(*request) : argument;
  if (request->rq_proc == kDouble) result += argument;
  char* text = result.data();
  if (request->rq_proc != kSilent && !svc_sendreply(transport, kText, &text)) {
    svcerr_systemerr(transport);
  }
  svc_freeargs(transport, kText, &argument);
}

class Api : public testing::Test {
 protected:
  void SetUp() override {
    dispatched = 0;
    fabric.add_device("hca0", fabric::mlx5(), {"127.0.0.1", "::1"});
  }

  void TearDown() override {
    for (CLIENT* client : clients) clnt_destroy(client);
    stop();
  }

  void listen(const char* host = "127.0.0.1", const char* allow = nullptr) {
    transport = casement_svc_create(host, port, allow);
    if (transport == nullptr) throw std::runtime_error(casement_rpc_error());
    port = transport->xp_port;
    EXPECT_TRUE(svc_register(transport, kProgram, 2, dispatch, 0));
  }

  // A program's own loop, in place of svc_run().
  void serve() {
    server = std::jthread([this](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        pollfd ready{transport->xp_fd, POLLIN};
        if (poll(&ready, 1, 10) == 1) svc_getreq_poll(&ready, 1);
      }
    });
  }

  void stop() {
    server = {};
    if (transport != nullptr) svc_destroy(transport);
    transport = nullptr;
  }

  CLIENT* connect(size_t max_results = 0, const char* host = "127.0.0.1") {
    CLIENT* client = casement_clnt_create(host, port, kProgram, 2, nullptr, max_results);
    if (client == nullptr) throw std::runtime_error(casement_rpc_error());
    return clients.emplace_back(client);
  }

  CLIENT* start(size_t max_results = 0) {
    listen();
    serve();
    return connect(max_results);
  }

  // The result, or libtirpc's words for the failure.
  static std::string call(CLIENT* client, rpcproc_t procedure, std::string argument = "x",
                          timeval timeout = kPatient) {
    char* sent = argument.data();
    char* received = nullptr;
    const clnt_stat status = clnt_call(client, procedure, kText, &sent, kText, &received, timeout);
    if (status != RPC_SUCCESS) return clnt_sperror(client, "failed");
    std::string result = received;
    clnt_freeres(client, kText, &received);
    return result;
  }

  void wait_for_a_call() const {
    pollfd ready{transport->xp_fd, POLLIN};
    poll(&ready, 1, -1);
  }

  fabric::Fabric fabric;
  uint16_t port = 0;
  SVCXPRT* transport = nullptr;
  std::jthread server;
  std::vector<CLIENT*> clients;
};

TEST_F(Api, CarriesEverySizeUpToTheLimitAndRefusesMore) {
  CLIENT* client = start();
  std::vector<size_t> sizes = {0, 1, kMiB, kMaxBodyBytes - 4};
  for (size_t size = 3950; size < 4110; size += 3) sizes.push_back(size);
  for (const size_t size : sizes) {
    const std::string text(size, static_cast<char>('a' + (size % 26)));
    EXPECT_TRUE(call(client, kEcho, text) == text) << size;
  }
  EXPECT_THAT(call(client, kEcho, std::string(kMaxBodyBytes - 3, 'x')), HasSubstr("Can't encode"));
  EXPECT_THAT(casement_rpc_error(), HasSubstr("the limit is 1056768"));
  EXPECT_THAT(call(client, kDouble, std::string(kMiB, 'x')), HasSubstr("Remote system error"));
  EXPECT_EQ(call(client, kEcho), "x");
}

TEST_F(Api, SmallResultsExposeNothingAndLargerOnesAreExplained) {
  CLIENT* client = start(1000);
  EXPECT_EQ(call(client, kDouble, "ab"), "abab");
  EXPECT_EQ(fabric.counters().binds, 0);
  for (const size_t size : {2000U, 9000U}) {
    EXPECT_THAT(call(client, kEcho, std::string(size, 'x')), HasSubstr("Message too long"));
    EXPECT_THAT(casement_rpc_error(), HasSubstr("max_results (1000 bytes)"));
  }
  EXPECT_EQ(call(client, kEcho), "x");
}

TEST_F(Api, RefusalsAreLibtirpcsOwn) {
  CLIENT* client = start();
  EXPECT_THAT(call(client, 99), HasSubstr("Procedure unavailable"));
  EXPECT_THAT(call(client, kTooWeak), HasSubstr("too weak"));
  EXPECT_EQ(clnt_call(client, kEcho, nullptr, nullptr, nullptr, nullptr, kPatient),
            RPC_CANTDECODEARGS);
  uint32_t number = 5;
  ASSERT_TRUE(clnt_control(client, CLSET_VERS, &number));
  EXPECT_THAT(call(client, kEcho), HasSubstr("low version = 2, high version = 2"));
  ASSERT_TRUE(clnt_control(client, CLSET_PROG, &number));
  EXPECT_THAT(call(client, kEcho), HasSubstr("Program unavailable"));
  EXPECT_FALSE(clnt_control(client, CLGET_FD, &number));
}

TEST_F(Api, TheServerSeesTheCallersAddressAndCredentials) {
  CLIENT* client = start();
  EXPECT_EQ(call(client, kWho), "127.0.0.1");
  std::string machine(MAX_MACHINE_NAME, 'm');
  std::array<gid_t, 16> groups{};
  client->cl_auth = authunix_create(machine.data(), 1234, 5, groups.size(), groups.data());
  EXPECT_EQ(call(client, kWho), "127.0.0.1 " + machine + " 1234");
  client->cl_auth->ah_cred.oa_flavor = RPCSEC_GSS;
  EXPECT_THAT(call(client, kWho), HasSubstr("Authentication error"));
  auth_destroy(client->cl_auth);
}

TEST_F(Api, CallsWithoutRepliesReturnTheirCredits) {
  CLIENT* client = start();
  std::string argument = "x";
  char* text = argument.data();
  for (int round = 0; round < 200; ++round) {
    ASSERT_EQ(clnt_call(client, kSilent, kText, &text, nullptr, nullptr, timeval{}), RPC_SUCCESS);
  }
  EXPECT_THAT(call(client, kSilent, "x", {}), HasSubstr("Timed out"));
  EXPECT_THAT(call(client, kSilent), HasSubstr("Remote system error"));
  EXPECT_EQ(dispatched, 202);
}

TEST_F(Api, ATimeOutEndsTheServersAccessAndTheNextCallReconnects) {
  listen();
  CLIENT* client = connect();
  timeval timeout{0, 20000};
  ASSERT_TRUE(clnt_control(client, CLSET_TIMEOUT, &timeout));
  EXPECT_THAT(call(client, kEcho, std::string(9000, 'x')), HasSubstr("Timed out"));
  EXPECT_THAT(casement_rpc_error(), HasSubstr("CLSET_TIMEOUT"));
  EXPECT_EQ(fabric.counters().live_mws, 0);
  serve();
  timeout = kPatient;
  ASSERT_TRUE(clnt_control(client, CLSET_TIMEOUT, &timeout));
  EXPECT_EQ(call(client, kEcho, "again"), "again");
  EXPECT_EQ(fabric.counters().connections, 2);
}

TEST_F(Api, ALostCallIsNotRepeated) {
  listen();
  CLIENT* client = connect();
  std::jthread caller([&] { EXPECT_THAT(call(client, kEcho), HasSubstr("Unable to receive")); });
  wait_for_a_call();
  fabric.break_all_connections();
  caller.join();
  EXPECT_EQ(fabric.counters().connections, 1);
}

TEST_F(Api, DestroyingTheServerFailsTheCallsThatWait) {
  listen();
  CLIENT* client = connect();
  std::jthread caller([&] { EXPECT_THAT(call(client, kEcho), HasSubstr("Remote system error")); });
  wait_for_a_call();
  stop();
  caller.join();
  EXPECT_THAT(call(client, kEcho), HasSubstr("Unable to"));
  listen();
  serve();
  EXPECT_EQ(call(client, kEcho), "x");
}

TEST_F(Api, ThreadsShareClientsAndAServer) {
  const std::array shared = {start(), connect()};
  std::vector<std::jthread> callers;
  callers.reserve(4);
  for (size_t index = 0; index < 4; ++index) {
    callers.emplace_back([&shared, index] {
      const std::string text(3000 * index, static_cast<char>('a' + index));
      for (int round = 0; round < 30; ++round)
        EXPECT_TRUE(call(shared[index % 2], kEcho, text) == text);
    });
  }
}

TEST_F(Api, WorksOverIpv6) {
  listen("::");
  serve();
  CLIENT* client = connect(0, "::1");
  EXPECT_EQ(call(client, kEcho), "x");
  sockaddr_in6 address{};
  ASSERT_TRUE(clnt_control(client, CLGET_SERVER_ADDR, &address));
  EXPECT_EQ(ntohs(address.sin6_port), port);
}

TEST_F(Api, SettingUpExplainsItsFailures) {
  const auto expect_refusal = [](const void* made, int code, const char* words) {
    EXPECT_EQ(errno, code);
    EXPECT_EQ(made, nullptr);
    EXPECT_THAT(casement_rpc_error(), HasSubstr(words));
  };
  listen(nullptr, "192.0.2.0/24,::1");
  const char* host = "127.0.0.1";
  expect_refusal(casement_clnt_create(host, port, 1, 1, "mw", 0), ECONNREFUSED, "allows this host");
  EXPECT_THAT(clnt_spcreateerror("create"), HasSubstr("Connection refused"));
  expect_refusal(casement_clnt_create(host, port, 1, 1, "fmr", 0), EINVAL, "use auto, mw, mw1");
  expect_refusal(casement_clnt_create(host, port, 1, 1, "mw", 2 * kMiB), EINVAL, "at most");
  expect_refusal(casement_clnt_create(nullptr, port, 1, 1, "mw", 0), EINVAL, "host");
  expect_refusal(casement_svc_create(host, port, nullptr), EADDRINUSE, "127.0.0.1");
  expect_refusal(casement_svc_create("127.0.0.2", 0, nullptr), ENODEV, "casement devices");
  expect_refusal(casement_svc_create(host, 0, "10.1/16"), EINVAL, "is not a subnet");
  expect_refusal(casement_svc_create(host, 0, ""), EINVAL, "allow is empty");
}

}  // namespace
}  // namespace casement::tirpc
