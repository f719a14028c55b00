#include "tests/fuzz/nfs.h"

#include <fstream>

namespace casement::fuzz {

void furnish(const std::filesystem::path& exported) {
  std::filesystem::create_directories(exported / "folder");
  for (const char* name : {"file", "other", "folder/inner"}) {
    std::ofstream(exported / name) << std::string(5000, 'x');
  }
  std::filesystem::create_symlink("folder/inner", exported / "link");
}

Premises::Premises() { furnish(top / "export"); }

Dispatcher::Dispatcher(std::shared_ptr<rpc::Channel> channel) {
  const transport::Address loopback = transport::Address::resolve("127.0.0.1", 700)->front();
  peer_ = {loopback, loopback, std::move(channel)};
}

std::optional<std::string> Dispatcher::call(rpc::Program& program, uint32_t procedure,
                                            std::string_view arguments, uint8_t uid) {
  if (procedure == 0) return std::nullopt;  // a server answers it for the program
  const std::vector<std::byte> exact(span_of(arguments).begin(), span_of(arguments).end());
  rpc::Call call(peer_, exact, pool_);
  call.header.procedure = {program.number, program.version, procedure};
  if (uid != UINT8_MAX) call.header.credentials = rpc::Credentials{uid, uid};
  rpc::put_reply_header(call.results, 1, rpc::Outcome::kSuccess);
  (void)program.runs_once(call);
  if (block_on(program.serve(call)) != rpc::Outcome::kSuccess) return std::nullopt;
  return written(call.results).substr(rpc::kReplyHeaderBytes);
}

}  // namespace casement::fuzz
