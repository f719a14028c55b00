#include "client/engine/nfs3_wire.h"

#include <sys/stat.h>

#include <algorithm>

namespace casement::client::engine::v3 {
namespace {

template <class Setting>
Setting time_setting(const std::optional<nfs::Time>& time) {
  if (!time) return {DONT_CHANGE};
  if (*time == nfs::kNow) return {SET_TO_SERVER_TIME};
  const auto seconds = static_cast<uint32_t>(std::clamp<int64_t>(time->seconds, 0, UINT32_MAX));
  return {SET_TO_CLIENT_TIME, {{seconds, time->nanoseconds}}};
}

nfs::Time time_of(const nfstime3& time) { return {time.seconds, time.nseconds}; }

bool get_entry(rpc::Decoder& reply, bool with_attributes, entryplus3& entry) {
  if (with_attributes) return reply.get(xdr_entryplus3, entry);
  entry3 plain{};
  if (!reply.get(xdr_entry3, plain)) return false;
  entry = {plain.fileid, plain.name, plain.cookie};
  return true;
}

}  // namespace

sattr3 on_wire(const Changes& changes) {
  return {.mode = {changes.mode.has_value(), {changes.mode.value_or(0) & ALLPERMS}},
          .uid = {changes.uid.has_value(), {changes.uid.value_or(0)}},
          .gid = {changes.gid.has_value(), {changes.gid.value_or(0)}},
          .size = {changes.size.has_value(), {changes.size.value_or(0)}},
          .atime = time_setting<set_atime>(changes.accessed),
          .mtime = time_setting<set_mtime>(changes.modified)};
}

Result<Handle> from_wire(const nfs_fh3& handle) {
  if (handle.data.size > NFS3_FHSIZE) return bad_reply("has an oversized file handle");
  return Handle(rpc::text_of(handle.data));
}

Result<Attributes> from_wire(const fattr3& wire) {
  const Result<FileType> type = type_numbered(rpc::number_in(wire.type));
  TRY(type);
  return Attributes{.type = *type,
                    .mode = wire.mode & ALLPERMS,
                    .links = wire.nlink,
                    .uid = wire.uid,
                    .gid = wire.gid,
                    .size = wire.size,
                    .used_bytes = wire.used,
                    .device = {wire.rdev.specdata1, wire.rdev.specdata2},
                    .file_system_id = wire.fsid,
                    .file_id = wire.fileid,
                    .accessed = time_of(wire.atime),
                    .modified = time_of(wire.mtime),
                    .changed = time_of(wire.ctime),
                    .version = (uint64_t{wire.ctime.seconds} << 32U) | wire.ctime.nseconds};
}

Result<> take(const post_op_attr& wire, std::optional<Attributes>& into) {
  if (wire.attributes_follow == 0) return {};
  const Result<Attributes> attributes = from_wire(wire.post_op_attr_u.attributes);
  TRY(attributes);
  into = *attributes;
  return {};
}

Result<> get_page(rpc::Decoder& reply, bool with_attributes, Page& page) {
  uint32_t follows = 0;
  while (reply.get(follows) && follows != 0) {
    entryplus3 wire{};
    if (!get_entry(reply, with_attributes, wire)) return bad_reply("is malformed");
    page.next.cookie = wire.cookie;
    nfs::Entry entry{std::string(rpc::text_of(wire.name)), wire.fileid, page.next};
    std::optional<Attributes> attributes;
    TRY(take(wire.name_attributes, attributes));
    if (attributes && wire.name_handle.handle_follows != 0) {
      const Result<Handle> handle = from_wire(wire.name_handle.post_op_fh3_u.handle);
      TRY(handle);
      entry.node = Node{*handle, *attributes};
    }
    TRY(add_entry(page.listing, std::move(entry)));
  }
  uint32_t end = 0;
  if (!reply.get(end)) return bad_reply("is malformed");
  page.listing.end = end != 0;
  return {};
}

}  // namespace casement::client::engine::v3
