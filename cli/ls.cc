#include "cli/commands.h"
#include "client/session.h"
#include "core/log.h"

namespace casement::cli {

Result<> list_names(const std::string& url) {
  const Result<client::Url> parsed = client::parse_url(url);
  TRY(parsed);
  log::set_level(log::Level::kWarning);
  Loop loop;
  const Result<std::unique_ptr<client::Session>> session = block_on(client::Session::open(*parsed));
  TRY(session);
  const Result<std::vector<std::string>> names = block_on((*session)->list(parsed->path));
  block_on((*session)->close());
  TRY(names);
  for (const std::string& name : *names) fmt::print("{}\n", printable(name));
  return {};
}

}  // namespace casement::cli
