// Stands for a program outside the checkout. It calls both APIs, and opens no connection.
#include <casement/nfs.h>
#include <casement/tirpc.h>

#include <cstdio>

int main() {
  const auto client = casement::nfs::Client::connect("nfs://127.0.0.1/?misspelt=1");
  if (client || casement_clnt_create("127.0.0.1", 1, 1, 1, "misspelt", 0) != nullptr) return 1;
  std::printf("%s\n%s\n", client.error().message().c_str(), casement_rpc_error());
}
