#include "nvmf/identity.h"

#include <fmt/format.h>
#include <sodium.h>

namespace casement::nvmf {
namespace {

// Marks random bytes as a version 4 UUID.
Uuid as_random_uuid(Uuid uuid) {
  uuid[6] = static_cast<uint8_t>((uuid[6] & 0x0fU) | 0x40U);
  uuid[8] = static_cast<uint8_t>((uuid[8] & 0x3fU) | 0x80U);
  return uuid;
}

std::string hex(std::span<const uint8_t> bytes, size_t first, size_t count) {
  return fmt::format("{:02x}", fmt::join(bytes.subspan(first, count), ""));
}

}  // namespace

Result<SubsystemIdentity> subsystem_identity(store::State& state) {
  const auto random = state.secret("nvme");
  TRY(random);
  const Uuid uuid = as_random_uuid(load<Uuid>(bytes_of(*random)));
  return SubsystemIdentity{
      .nqn = fmt::format("nqn.2014-08.org.nvmexpress:uuid:{}-{}-{}-{}-{}", hex(uuid, 0, 4),
                         hex(uuid, 4, 2), hex(uuid, 6, 2), hex(uuid, 8, 2), hex(uuid, 10, 6)),
      .serial = hex(*random, uuid.size(), 10)};
}

Result<NamespaceIdentity> namespace_identity(store::State& state, const std::filesystem::path& path,
                                             bool is_new_disk) {
  Uuid fresh{};
  randombytes_buf(fresh.data(), fresh.size());
  fresh = as_random_uuid(fresh);
  const std::string_view name = path.native();
  store::Database& database = state.database();
  NamespaceIdentity identity;
  TRY(database.transaction(store::Database::Survives::kPowerLoss, [&]() -> Result<> {
    TRY(database.run("INSERT OR IGNORE INTO namespaces (path, uuid) VALUES (?, ?)",
                     {name, bytes_of(fresh)}));
    if (is_new_disk) {
      TRY(database.run("UPDATE namespaces SET uuid = ? WHERE path = ?", {bytes_of(fresh), name}));
    }
    return database.run("SELECT id, uuid FROM namespaces WHERE path = ? AND length(uuid) = 16",
                        {name}, [&](const store::Database::Row& row) {
                          identity = {static_cast<uint32_t>(row.number(0)),
                                      load<Uuid>(row.bytes(1))};
                        });
  }));
  if (identity.id == 0) {
    return fail(EIO, fmt::format("the record of {} in the state directory is damaged; restore it, "
                                 "or choose another with --state-dir",
                                 name));
  }
  return identity;
}

}  // namespace casement::nvmf
