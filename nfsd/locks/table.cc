#include "nfsd/locks/table.h"

#include <map>
#include <mutex>
#include <string_view>
#include <vector>

#include "nfsd/locks/range_tree.h"

namespace casement::nfsd::locks {
namespace {

struct File {
  RangeTree& locks(Mode mode) { return mode == Mode::kShared ? shared : exclusive; }

  RangeTree shared;
  RangeTree exclusive;
  RangeTree waiting;
  size_t stakes = 0;
};

struct Held : RangeTree::Node {
  Mode mode = Mode::kShared;
};

struct Waiting : RangeTree::Node {
  Mode mode = Mode::kShared;
  Table::Wake wake;
};

struct Usage {
  size_t locks = 0;
  size_t waiters = 0;
};

using Files = std::map<std::string, File, std::less<>>;
using ClientKey = std::pair<Protocol, uint64_t>;

// What one owner has in one file. Its locks never overlap.
struct Stake {
  using Locks = std::map<uint64_t, Held>;  // by last byte

  Files::iterator file;
  const Owner* owner = nullptr;
  Locks locks;
  std::map<std::pair<uint64_t, uint64_t>, Waiting> waiters;
};

struct Holder {
  std::map<std::string_view, Stake> stakes;
  size_t locks = 0;
};

// Woken in order, after the table's mutex is released.
struct Wakeups : Pinned {
  Wakeups() = default;
  ~Wakeups() {
    for (const Table::Wake& wake : due) wake();
  }
  std::vector<Table::Wake> due;
};

std::string_view key_of(ConstBytes file) {
  return {reinterpret_cast<const char*>(file.data()), file.size()};
}

const Held* conflict_in(const File& file, Range range, Mode mode, const Owner* owner) {
  const RangeTree::Node* found = file.exclusive.find(range, owner);
  if (found == nullptr && mode == Mode::kExclusive) found = file.shared.find(range, owner);
  return static_cast<const Held*>(found);  // NOLINT(*-static-cast-downcast): these trees hold Helds
}

// How an owner's locks change: those from `begin` to `end` give way to `pieces`.
struct Edit {
  struct Piece {
    Range range;
    Mode mode;
  };
  Stake::Locks::iterator begin;
  Stake::Locks::iterator end;
  std::vector<Piece> pieces;
};

// No mode unlocks.
Edit plan(Stake& stake, Range range, std::optional<Mode> mode) {
  // Neighbours are taken in too, since they may merge.
  const Range reach{range.first - std::min<uint64_t>(range.first, 1),
                    range.last + std::min<uint64_t>(UINT64_MAX - range.last, 1)};
  Edit edit{.begin = stake.locks.lower_bound(reach.first)};
  Range merged = range;
  for (edit.end = edit.begin;
       edit.end != stake.locks.end() && edit.end->second.range.overlaps(reach); ++edit.end) {
    const Held& old = edit.end->second;
    if (old.mode == mode) {
      merged = {std::min(merged.first, old.range.first), std::max(merged.last, old.range.last)};
      continue;
    }
    if (old.range.first < range.first) {
      edit.pieces.push_back({{old.range.first, range.first - 1}, old.mode});
    }
    if (old.range.last > range.last) {
      edit.pieces.push_back({{range.last + 1, old.range.last}, old.mode});
    }
  }
  if (mode) edit.pieces.push_back({merged, *mode});
  return edit;
}

}  // namespace

class Table::State {
 public:
  using Holders = std::map<Owner, Holder>;

  explicit State(TableLimits limits) : limits_(limits) {}

  Stake* find(std::string_view file, const Owner& owner) {
    const auto holder = holders.find(owner);
    if (holder == holders.end()) return nullptr;
    const auto stake = holder->second.stakes.find(file);
    return stake == holder->second.stakes.end() ? nullptr : &stake->second;
  }

  // Call tidy() afterwards.
  Stake& find_or_add(std::string_view file, const Owner& owner) {
    if (Stake* stake = find(file, owner)) return *stake;
    const auto entry = files_.try_emplace(std::string(file)).first;
    const auto holder = holders.try_emplace(owner).first;
    Stake& stake = holder->second.stakes[entry->first];
    stake.file = entry;
    stake.owner = &holder->first;
    ++entry->second.stakes;
    return stake;
  }

  // Forgets a stake that is empty, and whatever only it kept.
  void tidy(Stake& stake) {
    if (!stake.locks.empty() || !stake.waiters.empty()) return;
    const auto file = stake.file;
    const auto holder = holders.find(*stake.owner);
    const auto client = clients.find({stake.owner->protocol, stake.owner->client});
    holder->second.stakes.erase(file->first);
    if (holder->second.stakes.empty()) holders.erase(holder);
    if (--file->second.stakes == 0) files_.erase(file);
    if (client != clients.end() && client->second.locks + client->second.waiters == 0) {
      clients.erase(client);
    }
  }

  std::optional<Lock> test(std::string_view name, const Lock& wanted) const {
    const auto file = files_.find(name);
    if (file == files_.end()) return std::nullopt;
    const auto holder = holders.find(wanted.owner);
    const Held* held = conflict_in(file->second, wanted.range, wanted.mode,
                                   holder == holders.end() ? nullptr : &holder->first);
    if (held == nullptr) return std::nullopt;
    return Lock{*held->owner, held->range, held->mode};
  }

  // False, with nothing changed, if that would pass a limit.
  bool set(Stake& stake, Range range, std::optional<Mode> mode, Wakeups& wakeups) {
    const Edit edit = plan(stake, range, mode);
    // Unsigned arithmetic wraps, so adding this also subtracts.
    const size_t growth =
        edit.pieces.size() - static_cast<size_t>(std::distance(edit.begin, edit.end));
    Usage& usage = usage_of(stake);
    if (total_.locks + growth > limits_.locks || usage.locks + growth > limits_.locks_per_client) {
      return false;
    }
    total_.locks += growth;
    usage.locks += growth;
    holders.at(*stake.owner).locks += growth;

    File& file = stake.file->second;
    bool freed = false;
    for (auto old = edit.begin; old != edit.end; old = stake.locks.erase(old)) {
      freed |= old->second.mode != mode && old->second.range.overlaps(range);
      file.locks(old->second.mode).erase(old->second);
    }
    for (const Edit::Piece& piece : edit.pieces) {
      Held& held = stake.locks[piece.range.last];
      held.range = piece.range;
      held.owner = stake.owner;
      held.mode = piece.mode;
      file.locks(piece.mode).insert(held);
    }
    if (freed && mode != Mode::kExclusive) wake_waiters(stake, range, wakeups);
    return true;
  }

  bool add_waiter(Stake& stake, const Lock& wanted, Wake wake) {
    drop_waiter(stake, wanted.range);
    Usage& usage = usage_of(stake);
    if (total_.waiters >= limits_.waiters || usage.waiters >= limits_.waiters_per_client) {
      return false;
    }
    ++total_.waiters;
    ++usage.waiters;
    Waiting& waiter = stake.waiters[{wanted.range.first, wanted.range.last}];
    waiter.range = wanted.range;
    waiter.owner = stake.owner;
    waiter.mode = wanted.mode;
    waiter.wake = std::move(wake);
    stake.file->second.waiting.insert(waiter);
    return true;
  }

  bool drop_waiter(Stake& stake, Range range) {
    const auto waiter = stake.waiters.find({range.first, range.last});
    if (waiter == stake.waiters.end()) return false;
    stake.file->second.waiting.erase(waiter->second);
    stake.waiters.erase(waiter);
    --total_.waiters;
    --usage_of(stake).waiters;
    return true;
  }

  void release(Stake& stake, Wakeups& wakeups) {
    while (!stake.waiters.empty()) drop_waiter(stake, stake.waiters.begin()->second.range);
    if (!stake.locks.empty()) {
      const Range all{stake.locks.begin()->second.range.first, stake.locks.rbegin()->first};
      set(stake, all, std::nullopt, wakeups);
    }
    tidy(stake);
  }

  // Releases the stakes of the owners that `chosen` accepts, which follow each other from `first`.
  void release_from(const Owner& first, const std::function<bool(const Owner&)>& chosen,
                    Wakeups& wakeups) {
    while (true) {
      const auto holder = holders.lower_bound(first);
      if (holder == holders.end() || !chosen(holder->first)) return;
      release(holder->second.stakes.begin()->second, wakeups);
    }
  }

  std::mutex mutex;
  Holders holders;
  std::map<ClientKey, Usage> clients;

 private:
  Usage& usage_of(const Stake& stake) {
    return clients[{stake.owner->protocol, stake.owner->client}];
  }

  void wake_waiters(const Stake& freer, Range freed, Wakeups& wakeups) {
    const auto& [name, file] = *freer.file;
    std::vector<Waiting*> ready;
    file.waiting.for_each(freed, [&ready, &file = file](RangeTree::Node& node) {
      auto& waiter = static_cast<Waiting&>(node);  // NOLINT(*-static-cast-downcast)
      if (conflict_in(file, waiter.range, waiter.mode, waiter.owner) == nullptr) {
        ready.push_back(&waiter);
      }
    });
    for (Waiting* waiter : ready) {
      wakeups.due.push_back(std::move(waiter->wake));
      Stake& stake = *find(name, *waiter->owner);
      drop_waiter(stake, waiter->range);
      if (&stake != &freer) tidy(stake);
    }
  }

  const TableLimits limits_;
  Files files_;
  Usage total_;
};

Table::Table(TableLimits limits) : state_(std::make_unique<State>(limits)) {}

Table::~Table() = default;

std::optional<Lock> Table::test(ConstBytes file, const Lock& wanted) const {
  const std::scoped_lock lock(state_->mutex);
  return state_->test(key_of(file), wanted);
}

Table::Answer Table::lock(ConstBytes file, const Lock& wanted, Wake wake) {
  Wakeups wakeups;
  const std::scoped_lock lock(state_->mutex);
  Stake& stake = state_->find_or_add(key_of(file), wanted.owner);
  Answer answer{Status::kFull};
  if (std::optional<Lock> conflict = state_->test(key_of(file), wanted)) {
    if (!wake || state_->add_waiter(stake, wanted, std::move(wake))) {
      answer = {Status::kConflict, std::move(*conflict)};
    }
  } else if (state_->set(stake, wanted.range, wanted.mode, wakeups)) {
    state_->drop_waiter(stake, wanted.range);
    answer.status = Status::kGranted;
  }
  state_->tidy(stake);
  return answer;
}

bool Table::unlock(ConstBytes file, const Owner& owner, Range range) {
  Wakeups wakeups;
  const std::scoped_lock lock(state_->mutex);
  Stake* stake = state_->find(key_of(file), owner);
  if (stake == nullptr) return true;
  const bool done = state_->set(*stake, range, std::nullopt, wakeups);
  state_->tidy(*stake);
  return done;
}

bool Table::cancel(ConstBytes file, const Owner& owner, Range range) {
  const std::scoped_lock lock(state_->mutex);
  Stake* stake = state_->find(key_of(file), owner);
  if (stake == nullptr || !state_->drop_waiter(*stake, range)) return false;
  state_->tidy(*stake);
  return true;
}

bool Table::holds(ConstBytes file, const Owner& owner) const {
  const std::scoped_lock lock(state_->mutex);
  const Stake* stake = state_->find(key_of(file), owner);
  return stake != nullptr && !stake->locks.empty();
}

bool Table::holds(const Owner& owner) const {
  const std::scoped_lock lock(state_->mutex);
  const auto holder = state_->holders.find(owner);
  return holder != state_->holders.end() && holder->second.locks > 0;
}

size_t Table::count(Protocol protocol, uint64_t client) const {
  const std::scoped_lock lock(state_->mutex);
  const auto usage = state_->clients.find({protocol, client});
  return usage == state_->clients.end() ? 0 : usage->second.locks;
}

void Table::release(ConstBytes file, const Owner& owner) {
  Wakeups wakeups;
  const std::scoped_lock lock(state_->mutex);
  if (Stake* stake = state_->find(key_of(file), owner)) state_->release(*stake, wakeups);
}

void Table::release(const Owner& owner) {
  Wakeups wakeups;
  const std::scoped_lock lock(state_->mutex);
  state_->release_from(owner, [&owner](const Owner& other) { return other == owner; }, wakeups);
}

void Table::release_client(Protocol protocol, uint64_t client) {
  const auto of_client = [=](const Owner& owner) {
    return owner.protocol == protocol && owner.client == client;
  };
  Wakeups wakeups;
  const std::scoped_lock lock(state_->mutex);
  state_->release_from({protocol, client}, of_client, wakeups);
}

Task<bool> Table::evict(Owner holder) const {
  if (holder.protocol != Protocol::kNfs4 || !evictor_) co_return false;
  co_return co_await evictor_(std::move(holder));
}

}  // namespace casement::nfsd::locks
