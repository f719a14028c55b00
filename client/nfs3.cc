#include "client/nfs3.h"

#include <fmt/core.h>
#include <rpc/nfs3.h>

#include <algorithm>
#include <climits>
#include <unordered_set>

namespace casement::client {
namespace {

using namespace std::chrono_literals;
using Sizes = rpc::ClientCall::Sizes;

constexpr Sizes kSmallCall{};
constexpr Sizes kNamingCall{.arguments = 768};  // two handles and two names
constexpr uint32_t kListingReplyBytes = 64 * kKiB;
constexpr int kListingAttempts = 4;

std::unexpected<Error> refusal_for(uint32_t status) {
  switch (status) {
    case NFS3ERR_PERM:
      return fail(EPERM);
    case NFS3ERR_NOENT:
      return fail(ENOENT);
    case NFS3ERR_IO:
      return fail(EIO);
    case NFS3ERR_NXIO:
      return fail(ENXIO);
    case NFS3ERR_ACCES:
      return fail(EACCES);
    case NFS3ERR_EXIST:
      return fail(EEXIST);
    case NFS3ERR_XDEV:
      return fail(EXDEV);
    case NFS3ERR_NODEV:
      return fail(ENODEV);
    case NFS3ERR_NOTDIR:
      return fail(ENOTDIR);
    case NFS3ERR_ISDIR:
      return fail(EISDIR);
    case NFS3ERR_INVAL:
      return fail(EINVAL);
    case NFS3ERR_FBIG:
      return fail(EFBIG);
    case NFS3ERR_NOSPC:
      return fail(ENOSPC);
    case NFS3ERR_ROFS:
      return fail(EROFS);
    case NFS3ERR_MLINK:
      return fail(EMLINK);
    case NFS3ERR_NAMETOOLONG:
      return fail(ENAMETOOLONG);
    case NFS3ERR_NOTEMPTY:
      return fail(ENOTEMPTY);
    case NFS3ERR_DQUOT:
      return fail(EDQUOT);
    case NFS3ERR_REMOTE:
      return fail(EREMOTE);
    case NFS3ERR_NOTSUPP:
      return fail(EOPNOTSUPP);
    case NFS3ERR_STALE:
    case NFS3ERR_BADHANDLE:
      return fail(ESTALE);
    case NFS3ERR_BAD_COOKIE:
      return fail(ERESTART, "the directory keeps changing under the listing; try again");
    case NFS3ERR_JUKEBOX:
      return fail(ETIMEDOUT,
                  "the server keeps saying to try later; wait, or raise timeout=SECONDS");
    default:
      return fail(EREMOTEIO,
                  fmt::format("the server failed with NFS status {}; see its log", status));
  }
}

nfs_fh3 on_wire(const Handle& handle) {
  return {rpc::view_of(std::string_view(handle.data(), handle.size()))};
}

diropargs3 on_wire(const Handle& directory, std::string_view name) {
  return {on_wire(directory), rpc::view_of(name)};
}

sattr3 on_wire(const AttributeChanges& changes) {
  return {.mode = {changes.mode.has_value(), {changes.mode.value_or(0)}},
          .uid = {changes.uid.has_value(), {changes.uid.value_or(0)}},
          .gid = {changes.gid.has_value(), {changes.gid.value_or(0)}}};
}

Result<Handle> from_wire(const nfs_fh3& handle) {
  if (handle.data.size > NFS3_FHSIZE) return bad_reply("has an oversized file handle");
  const std::string_view bytes = rpc::text_of(handle.data);
  return Handle(bytes.begin(), bytes.end());
}

Attributes from_wire(const fattr3& wire) {
  Attributes attributes{
      .mode = wire.mode & 07777U, .uid = wire.uid, .gid = wire.gid, .size = wire.size};
  if (number_in(wire.type) == NF3REG) attributes.type = FileType::kRegular;
  if (number_in(wire.type) == NF3DIR) attributes.type = FileType::kDirectory;
  if (number_in(wire.type) == NF3LNK) attributes.type = FileType::kSymlink;
  return attributes;
}

constexpr auto kIgnoreResults = [](const auto&, rpc::Decoder&) { return Result<>(); };

// A listing so far. A server could go round in circles, or on for ever, so both are caught.
struct Listing {
  Result<> add_page(uint64_t page_verifier, rpc::Decoder& page) {
    verifier = page_verifier;
    uint32_t follows = 0;
    while (page.get(follows) && follows != 0) {
      entry3 entry{};
      if (!page.get(xdr_entry3, entry)) return bad_reply("is malformed");
      const std::string_view name = rpc::text_of(entry.name);
      const size_t cost = sizeof(std::string) + name.size();
      if (cost > spare_bytes) {
        return fail(E2BIG, "the directory has too many names to sort; list it through a mount");
      }
      spare_bytes -= cost;
      cookie = entry.cookie;
      if (name != "." && name != "..") names.emplace_back(name);
    }
    if (!page.get(ended)) return bad_reply("is malformed");
    if (ended == 0 && !cookies_used.insert(cookie).second) {
      return bad_reply("does not advance through the directory");
    }
    return {};
  }

  size_t spare_bytes = 0;
  std::vector<std::string> names;
  std::unordered_set<uint64_t> cookies_used{0};
  uint64_t cookie = 0;
  uint64_t verifier = 0;
  uint32_t ended = 0;
};

}  // namespace

// Results hold views into the reply, so `use` must take what it needs from them.
template <class T, class Arguments, class Results, class Use>
Task<Result<T>> Nfs3::call(uint32_t procedure, rpc::Codec<Arguments> put, Arguments arguments,
                           rpc::Codec<Results> get, Use use, Sizes sizes) const {
  const Clock::time_point deadline = Clock::now() + patience_;
  for (Clock::duration pause = 10ms;; pause = std::min<Clock::duration>(2 * pause, 1s)) {
    {
      rpc::ClientCall call(connection_, {NFS_PROGRAM, NFS_V3, procedure}, credentials_);
      CO_TRY(co_await call.reserve(sizes));
      if (!call.arguments.put(put, arguments)) co_return fail(ENAMETOOLONG);
      CO_TRY(co_await call.send());
      Results results{};
      if (!call.results.get(get, results)) co_return bad_reply("is malformed");
      const auto& [wire_status, body] = results;
      const uint32_t status = number_in(wire_status);
      if (status == NFS3_OK) co_return use(body.resok, call.results);
      if (status != NFS3ERR_JUKEBOX || Clock::now() >= deadline) co_return refusal_for(status);
    }
    co_await sleep_for(pause);
  }
}

Task<Result<>> Nfs3::negotiate(const Handle& root) {
  const auto use = [this](const FSINFO3resok& info, rpc::Decoder&) -> Result<> {
    if (info.rtmax == 0 || info.wtmax == 0) return bad_reply("allows no data in a call");
    limits_ = {std::min<size_t>(info.rtmax, rpc::kMaxTransferBytes),
               std::min<size_t>(info.wtmax, rpc::kMaxTransferBytes), info.maxfilesize};
    return {};
  };
  return call<void>(NFSPROC3_FSINFO, xdr_FSINFO3args, FSINFO3args{on_wire(root)}, xdr_FSINFO3res,
                    use, kSmallCall);
}

Task<Result<Attributes>> Nfs3::attributes(const Handle& file) const {
  const auto use = [](const GETATTR3resok& reply, rpc::Decoder&) {
    return from_wire(reply.obj_attributes);
  };
  return call<Attributes>(NFSPROC3_GETATTR, xdr_GETATTR3args, GETATTR3args{on_wire(file)},
                          xdr_GETATTR3res, use, kSmallCall);
}

Task<Result<>> Nfs3::change(const Handle& file, const AttributeChanges& changes) const {
  return call<void>(NFSPROC3_SETATTR, xdr_SETATTR3args,
                    SETATTR3args{on_wire(file), on_wire(changes)}, xdr_SETATTR3res, kIgnoreResults,
                    kSmallCall);
}

Task<Result<bool>> Nfs3::may_modify(const Handle& file) const {
  const auto use = [](const ACCESS3resok& reply, rpc::Decoder&) {
    return (reply.access & ACCESS3_MODIFY) != 0;
  };
  return call<bool>(NFSPROC3_ACCESS, xdr_ACCESS3args, ACCESS3args{on_wire(file), ACCESS3_MODIFY},
                    xdr_ACCESS3res, use, kSmallCall);
}

Task<Result<Node>> Nfs3::lookup(const Handle& directory, std::string_view name) const {
  post_op_attr sent{};
  const auto use = [&](const LOOKUP3resok& reply, rpc::Decoder&) {
    sent = reply.obj_attributes;
    return from_wire(reply.object);
  };
  const LOOKUP3args arguments{on_wire(directory, name)};
  const Result<Handle> handle = co_await call<Handle>(NFSPROC3_LOOKUP, xdr_LOOKUP3args, arguments,
                                                      xdr_LOOKUP3res, use, kNamingCall);
  CO_TRY(handle);
  if (sent.attributes_follow != 0) {
    co_return Node{*handle, from_wire(sent.post_op_attr_u.attributes)};
  }
  const Result<Attributes> asked = co_await attributes(*handle);
  CO_TRY(asked);
  co_return Node{*handle, *asked};
}

Task<Result<std::string>> Nfs3::read_link(const Handle& link) const {
  const auto use = [](const READLINK3resok& reply, rpc::Decoder&) -> Result<std::string> {
    if (reply.data.size == 0 || reply.data.size > PATH_MAX) return bad_reply("has a bad symlink");
    return std::string(rpc::text_of(reply.data));
  };
  return call<std::string>(NFSPROC3_READLINK, xdr_READLINK3args, READLINK3args{on_wire(link)},
                           xdr_READLINK3res, use, {.results = kSmallCall.results + PATH_MAX});
}

Task<Result<std::vector<std::string>>> Nfs3::list(const Handle& directory, size_t max_bytes) const {
  Listing listing{max_bytes};
  const auto use = [&](const READDIR3resok& reply, rpc::Decoder& page) {
    return listing.add_page(reply.cookieverf, page);
  };
  const Sizes sizes{.results = kSmallCall.results + kListingReplyBytes};
  for (int attempt = 1; listing.ended == 0;) {
    const READDIR3args arguments{on_wire(directory), listing.cookie, listing.verifier,
                                 kListingReplyBytes};
    const Result<> page = co_await call<void>(NFSPROC3_READDIR, xdr_READDIR3args, arguments,
                                              xdr_READDIR3res, use, sizes);
    if (page) continue;
    if (page.error().code != ERESTART || ++attempt > kListingAttempts) CO_TRY(page);
    listing = Listing{max_bytes};
  }
  std::vector<std::string>& names = listing.names;
  std::ranges::sort(names);
  names.erase(std::ranges::unique(names).begin(), names.end());
  co_return std::move(names);
}

Task<Result<Handle>> Nfs3::create(const Handle& directory, std::string_view name,
                                  uint32_t mode) const {
  const auto use = [](const CREATE3resok& reply, rpc::Decoder&) -> Result<Handle> {
    if (reply.obj.handle_follows == 0) return Handle();
    return from_wire(reply.obj.post_op_fh3_u.handle);
  };
  const CREATE3args arguments{on_wire(directory, name),
                              {GUARDED, {on_wire(AttributeChanges{.mode = mode})}}};
  const Result<Handle> handle = co_await call<Handle>(NFSPROC3_CREATE, xdr_CREATE3args, arguments,
                                                      xdr_CREATE3res, use, kNamingCall);
  if (!handle || !handle->empty()) co_return handle;
  const Result<Node> node = co_await lookup(directory, name);
  CO_TRY(node);
  co_return node->handle;
}

Task<Result<>> Nfs3::remove(const Handle& directory, std::string_view name) const {
  return call<void>(NFSPROC3_REMOVE, xdr_REMOVE3args, REMOVE3args{on_wire(directory, name)},
                    xdr_REMOVE3res, kIgnoreResults, kNamingCall);
}

Task<Result<>> Nfs3::rename(const Handle& from_directory, std::string_view from,
                            const Handle& to_directory, std::string_view to) const {
  return call<void>(NFSPROC3_RENAME, xdr_RENAME3args,
                    RENAME3args{on_wire(from_directory, from), on_wire(to_directory, to)},
                    xdr_RENAME3res, kIgnoreResults, kNamingCall);
}

Task<Result<size_t>> Nfs3::read(const Handle& file, Bytes into, uint64_t offset) const {
  size_t done = 0;
  for (bool ended = false; done < into.size() && !ended;) {
    const Bytes sink = into.subspan(done, std::min(into.size() - done, limits_.read_bytes));
    const auto use = [&](const READ3resok& reply, rpc::Decoder&) -> Result<> {
      ended = reply.eof != 0;
      if (reply.count != reply.data.size || reply.count > sink.size()) {
        return bad_reply("miscounts the bytes read");
      }
      if (reply.count == 0 && !ended) return bad_reply("has no data, before the end of the file");
      done += reply.count;
      return {};
    };
    const READ3args arguments{on_wire(file), offset + done, static_cast<count3>(sink.size())};
    const Sizes sizes{.sink = sink};
    CO_TRY(co_await call<void>(NFSPROC3_READ, xdr_READ3args, arguments, xdr_READ3res, use, sizes));
  }
  co_return done;
}

Task<Result<>> Nfs3::write(const Handle& file, ConstBytes data, uint64_t offset,
                           Stability stability, Uncommitted& uncommitted) const {
  const stable_how3 stable = stability == Stability::kStable ? FILE_SYNC : UNSTABLE;
  while (!data.empty()) {
    const bulk_view piece = rpc::view_of(data.first(std::min(data.size(), limits_.write_bytes)));
    const auto use = [&](const WRITE3resok& reply, rpc::Decoder&) -> Result<> {
      if (reply.count == 0 || reply.count > piece.size) {
        return bad_reply("miscounts the bytes written");
      }
      if (reply.committed != FILE_SYNC) uncommitted.observe(reply.verf);
      data = data.subspan(reply.count);
      offset += reply.count;
      return {};
    };
    const WRITE3args arguments{on_wire(file), offset, piece.size, stable, piece};
    CO_TRY(co_await call<void>(NFSPROC3_WRITE, xdr_WRITE3args, arguments, xdr_WRITE3res, use,
                               kSmallCall));
  }
  co_return Result<>();
}

Task<Result<>> Nfs3::commit(const Handle& file, Uncommitted& uncommitted) const {
  const auto use = [&uncommitted](const COMMIT3resok& reply, rpc::Decoder&) {
    uncommitted.observe(reply.verf);
    return Result<>();
  };
  return call<void>(NFSPROC3_COMMIT, xdr_COMMIT3args, COMMIT3args{on_wire(file)}, xdr_COMMIT3res,
                    use, kSmallCall);
}

}  // namespace casement::client
