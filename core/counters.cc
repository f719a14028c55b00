#include "core/counters.h"

#include <bit>
#include <deque>
#include <map>
#include <mutex>

namespace casement::counters {
namespace {

// The operations' names, in the order of their numbers. A dash stands for an unused number.
struct Vocabulary {
  std::string_view protocol;
  std::string_view operations;
};
constexpr std::array<Vocabulary, detail::kProtocols> kVocabularies{{
    {"nfs3",
     "NULL GETATTR SETATTR LOOKUP ACCESS READLINK READ WRITE CREATE MKDIR SYMLINK MKNOD REMOVE "
     "RMDIR RENAME LINK READDIR READDIRPLUS FSSTAT FSINFO PATHCONF COMMIT"},
    {"nfs4",
     "- - - ACCESS CLOSE COMMIT CREATE DELEGPURGE DELEGRETURN GETATTR GETFH LINK LOCK LOCKT LOCKU "
     "LOOKUP LOOKUPP NVERIFY OPEN OPENATTR OPEN_CONFIRM OPEN_DOWNGRADE PUTFH PUTPUBFH PUTROOTFH "
     "READ READDIR READLINK REMOVE RENAME RENEW RESTOREFH SAVEFH SECINFO SETATTR SETCLIENTID "
     "SETCLIENTID_CONFIRM VERIFY WRITE RELEASE_LOCKOWNER BACKCHANNEL_CTL BIND_CONN_TO_SESSION "
     "EXCHANGE_ID CREATE_SESSION DESTROY_SESSION FREE_STATEID GET_DIR_DELEGATION GETDEVICEINFO "
     "GETDEVICELIST LAYOUTCOMMIT LAYOUTGET LAYOUTRETURN SECINFO_NO_NAME SEQUENCE SET_SSV "
     "TEST_STATEID WANT_DELEGATION DESTROY_CLIENTID RECLAIM_COMPLETE ALLOCATE COPY COPY_NOTIFY "
     "DEALLOCATE IO_ADVISE LAYOUTERROR LAYOUTSTATS OFFLOAD_CANCEL OFFLOAD_STATUS READ_PLUS SEEK "
     "WRITE_SAME CLONE GETXATTR SETXATTR LISTXATTRS REMOVEXATTR"},
    {"mount", "NULL MNT DUMP UMNT UMNTALL EXPORT"},
    {"nlm",
     "NULL TEST LOCK CANCEL UNLOCK GRANTED TEST_MSG LOCK_MSG CANCEL_MSG UNLOCK_MSG GRANTED_MSG "
     "TEST_RES LOCK_RES CANCEL_RES UNLOCK_RES GRANTED_RES - - - - SHARE UNSHARE NM_LOCK FREE_ALL"},
    {"nvme", "FLUSH WRITE READ - - - - - WRITE_ZEROES DATASET_MANAGEMENT"},
    {"nvme-admin",
     "- - GET_LOG_PAGE - - - IDENTIFY - ABORT SET_FEATURES GET_FEATURES - ASYNC_EVENT "
     "- - - - - - - - - - - KEEP_ALIVE"},
}};
constexpr uint32_t kFabricsNumber = 0x7f;

std::string_view operation_name(size_t protocol, uint32_t number) {
  if (protocol >= static_cast<size_t>(Protocol::kNvme) && number == kFabricsNumber)
    return "FABRICS";
  std::string_view rest = kVocabularies[protocol].operations;
  for (; number > 0 && rest.contains(' '); --number) rest.remove_prefix(rest.find(' ') + 1);
  return number > 0 || rest.starts_with('-') ? "OTHER" : rest.substr(0, rest.find(' '));
}

// A thread that ends leaves its table, counts and all, to the next one that needs one.
struct Tables {
  std::mutex mutex;
  std::deque<detail::Table> all;
  std::vector<detail::Table*> unowned;
};

Tables& tables() {
  static Tables& instance = *new Tables;  // threads may end after static objects have
  return instance;
}

struct TableOwner {
  ~TableOwner() {
    const std::scoped_lock lock(tables().mutex);
    tables().unowned.push_back(detail::own_table);
  }
};

void add_row(Total& total, const detail::Row& row) {
  total.errors += row.errors.get();
  total.calls += row.calls.get();
  total.bytes += row.bytes.get();
  total.nanoseconds += row.nanoseconds.get();
  for (size_t index = 0; index < kBuckets; ++index)
    total.buckets[index] += row.buckets[index].get();
}

}  // namespace

detail::Table& detail::claim_table() {
  thread_local const TableOwner owner;
  Tables& known = tables();
  const std::scoped_lock lock(known.mutex);
  if (known.unowned.empty()) known.unowned.push_back(&known.all.emplace_back());
  own_table = known.unowned.back();
  known.unowned.pop_back();
  return *own_table;
}

// The period is a prime, so that it does not fall in step with a client's queue depth.
uint32_t detail::Row::next_gap() const { return calls.get() < 100 ? 0 : 30; }

void detail::Row::add_time(std::chrono::steady_clock::duration time) {
  const auto taken = static_cast<uint64_t>(std::max<int64_t>(time.count(), 1));
  nanoseconds.add(taken);
  buckets[std::min<size_t>(std::bit_width((taken - 1) / 1000), kBuckets - 1)].add();
}

std::vector<Total> totals() {
  std::map<std::pair<size_t, std::string_view>, Total> sums;
  const std::scoped_lock lock(tables().mutex);
  for (const detail::Table& table : tables().all) {
    for (size_t protocol = 0; protocol < table.size(); ++protocol) {
      for (uint32_t number = 0; number < table[protocol].size(); ++number) {
        if (table[protocol][number].calls.get() == 0) continue;
        const Total none{kVocabularies[protocol].protocol, operation_name(protocol, number)};
        add_row(sums.try_emplace({protocol, none.operation}, none).first->second,
                table[protocol][number]);
      }
    }
  }
  std::vector<Total> result;
  result.reserve(sums.size());
  for (const auto& [key, total] : sums) result.push_back(total);
  return result;
}

}  // namespace casement::counters
