// Operations that read and set attributes, and the listing of directories.
#include <algorithm>

#include "nfsd/v4/attributes.h"
#include "nfsd/v4/operations.h"

namespace casement::nfsd::v4 {
namespace {

// All that a directory itself knows of its entries.
constexpr Mask kInDirectory{FATTR4_RDATTR_ERROR, FATTR4_FILEID, FATTR4_MOUNTED_ON_FILEID};
// Cookies outlast changes and restarts, so there is nothing to verify.
constexpr verifier4 kCookieVerifier = 0;

Result<Mask> readable_part(const bitmap4& wire, uint32_t minor_version) {
  const Mask asked(wire);
  if ((asked & kWriteOnly).any()) return refuse(NFS4ERR_INVAL);
  return asked & supported_attributes(minor_version);
}

// The current object's attributes, with its file system's statistics if any are wanted.
Task<Result<store::Statistics>> examine(Compound& compound, Mask wanted) {
  if ((wanted & kStatistics).any() && compound.current.admission) {
    co_return co_await compound.tree().statistics(compound.handle());
  }
  const auto attributes = co_await compound.attributes();
  CO_TRY(attributes);
  co_return store::Statistics{.attributes = *attributes};
}

Subject current_subject(const Compound& compound, const store::Statistics& found) {
  return {compound, compound.current.admission.exported, compound.handle(), found.attributes,
          found};
}

Task<Result<bool>> matches(Compound& compound, const fattr4& given) {
  const auto mask = checked_mask(given.attrmask, compound.minor_version);
  CO_TRY(mask);
  if ((*mask & kWriteOnly).any() || mask->has(FATTR4_RDATTR_ERROR)) co_return refuse(NFS4ERR_INVAL);
  const auto found = co_await examine(compound, *mask);
  CO_TRY(found);
  std::vector<std::byte> space(most_bytes_of(*mask));
  rpc::Encoder values(space);
  put_values(values, *mask, current_subject(compound, *found));
  co_return std::ranges::equal(values.stream(), rpc::bytes_of(given.attr_vals));
}

// Writes the results of READDIR, for as many entries as the limits allow.
class ListingWriter {
 public:
  ListingWriter(Compound& compound, const READDIR4args& args, Mask wanted)
      : compound_(compound),
        results_(compound.results),
        args_(args),
        wanted_(wanted),
        end_(results_.position() + std::min<size_t>(args.maxcount, rpc::kMaxTransferBytes)) {
    if (compound.session) {
      constexpr size_t kLeftForLater = 128;
      end_ = std::min<size_t>(end_, compound.session->limits.ca_maxresponsesize - kLeftForLater);
    }
    results_.put(xdr_verifier4, kCookieVerifier);
  }

  bool needs_objects() const { return wanted_.without(kInDirectory).any(); }

  bool add(const store::Entry& entry, const Exported* exported,
           const store::Statistics& statistics) {
    const bool hidden = !entry.object && needs_objects();
    denied_ = hidden && !wanted_.has(FATTR4_RDATTR_ERROR);
    if (denied_) return false;
    const size_t before = results_.position();
    results_.put(TRUE);
    results_.put(xdr_nfs_cookie4, entry.cookie);
    results_.put(xdr_component4, rpc::view_of(entry.name));
    name_bytes_ += results_.position() - before - rpc::kXdrUnit;
    const store::Object object =
        entry.object.value_or(store::Object{.attributes = {.file_id = entry.file_id}});
    put_fattr(results_, hidden ? wanted_ & kInDirectory : wanted_,
              {compound_, exported, object.handle, object.attributes, statistics,
               hidden ? NFS4ERR_ACCESS : NFS4_OK});
    // The first entry may exceed dircount, or the client could never get past it.
    if (!fits() || (!empty_ && args_.dircount != 0 && name_bytes_ > args_.dircount)) {
      results_.rewind(before);
      return false;
    }
    empty_ = false;
    return true;
  }

  Result<> finish(bool at_end) {
    if (denied_) return refuse(NFS4ERR_ACCESS);
    if (!fits() || (empty_ && !at_end)) return refuse(NFS4ERR_TOOSMALL);
    results_.put(FALSE);
    results_.put(at_end ? TRUE : FALSE);
    return {};
  }

 private:
  bool fits() const { return results_.ok() && results_.position() + (2 * rpc::kXdrUnit) <= end_; }

  const Compound& compound_;
  rpc::Encoder& results_;
  const READDIR4args& args_;
  Mask wanted_;
  size_t end_;
  size_t name_bytes_ = 0;
  bool empty_ = true;
  bool denied_ = false;
};

Served list_pseudo_directory(Compound& compound, uint64_t cookie, ListingWriter& writer) {
  if (cookie == 1 || cookie == 2) co_return refuse(NFS4ERR_BAD_COOKIE);
  const PseudoTree pseudo = compound.pseudo();
  const std::vector<PseudoTree::Entry> entries = pseudo.list(compound.handle());
  for (const PseudoTree::Entry& entry : entries) {
    if (entry.id <= cookie) continue;
    const Exported* exported = entry.admission.exported;
    Result<store::Statistics> found;
    if (exported == nullptr) {
      found->attributes = pseudo.attributes(entry.handle);
    } else {
      exported->tree.track_changes();
      found = co_await exported->tree.statistics(entry.handle);
    }
    if (!found) continue;  // an export whose directory has gone must not hide the others
    const store::Entry listed{entry.name, entry.id, entry.id, {{entry.handle, found->attributes}}};
    if (!writer.add(listed, exported, *found)) co_return writer.finish(false);
  }
  co_return writer.finish(true);
}

}  // namespace

Served serve_access(Compound& compound, const ACCESS4args& args) {
  constexpr uint32_t kCommon = ACCESS4_READ | ACCESS4_MODIFY | ACCESS4_EXTEND;
  constexpr uint32_t kOfDirectories = ACCESS4_LOOKUP | ACCESS4_DELETE;
  constexpr uint32_t kOfXattrs = ACCESS4_XAREAD | ACCESS4_XAWRITE | ACCESS4_XALIST;
  constexpr uint32_t kBasic = kCommon | kOfDirectories | ACCESS4_EXECUTE;
  const uint32_t defined = compound.minor_version >= 2 ? kBasic | kOfXattrs : kBasic;
  if ((args.access & ~defined) != 0) co_return refuse(NFS4ERR_INVAL);
  if (!compound.current.admission) {
    const uint32_t supported = args.access & (kCommon | kOfDirectories);
    co_return compound.reply(xdr_ACCESS4resok,
                             {supported, supported & (ACCESS4_READ | ACCESS4_LOOKUP)});
  }
  const auto access = co_await compound.tree().access(compound.who(), compound.handle(), kBasic);
  CO_TRY(access);
  compound.known_attributes = access->attributes;

  const bool is_directory = access->attributes.type == store::FileType::kDirectory;
  uint32_t supported = kCommon | (is_directory ? kOfDirectories : ACCESS4_EXECUTE);
  if (compound.tree().has_xattrs()) supported |= kOfXattrs;
  supported &= args.access;
  uint32_t granted = access->granted;
  if ((granted & ACCESS4_READ) != 0) granted |= ACCESS4_XAREAD | ACCESS4_XALIST;
  if ((granted & ACCESS4_MODIFY) != 0) granted |= ACCESS4_XAWRITE;
  co_return compound.reply(xdr_ACCESS4resok, {supported, granted & supported});
}

Served serve_getattr(Compound& compound, const GETATTR4args& args) {
  const auto wanted = readable_part(args.attr_request, compound.minor_version);
  CO_TRY(wanted);
  const auto found = co_await examine(compound, *wanted);
  CO_TRY(found);
  put_fattr(compound.results, *wanted, current_subject(compound, *found));
  co_return {};
}

Served serve_setattr(Compound& compound, const SETATTR4args& args) {
  const auto wanted = from_wire(args.obj_attributes, compound.minor_version);
  CO_TRY(wanted);
  if (wanted->size) {
    CO_TRY(co_await check_io(compound, compound.current, args.stateid, OPEN4_SHARE_ACCESS_WRITE));
  }
  const auto change =
      co_await compound.tree().set_attributes(compound.who(), compound.handle(), *wanted);
  CO_TRY(change);
  compound.changed(*change);
  co_return compound.reply(xdr_bitmap4, args.obj_attributes.attrmask);
}

Served serve_verify(Compound& compound, const VERIFY4args& args) {
  const auto same = co_await matches(compound, args.obj_attributes);
  CO_TRY(same);
  if (!*same) co_return refuse(NFS4ERR_NOT_SAME);
  co_return {};
}

Served serve_nverify(Compound& compound, const NVERIFY4args& args) {
  const auto same = co_await matches(compound, args.obj_attributes);
  CO_TRY(same);
  if (*same) co_return refuse(NFS4ERR_SAME);
  co_return {};
}

Served serve_readdir(Compound& compound, const READDIR4args& args) {
  const auto wanted = readable_part(args.attr_request, compound.minor_version);
  CO_TRY(wanted);
  const auto found = co_await examine(compound, *wanted);
  CO_TRY(found);
  ListingWriter writer(compound, args, *wanted);
  if (!compound.current.admission)
    co_return co_await list_pseudo_directory(compound, args.cookie, writer);
  const Subject directory = current_subject(compound, *found);
  const store::Tree::TakeEntry take = [&writer, &directory](const store::Entry& entry) {
    return writer.add(entry, directory.exported, directory.statistics);
  };
  const store::ListRequest request{args.cookie, writer.needs_objects(), false};
  const auto listed =
      co_await compound.tree().list(compound.who(), compound.handle(), request, take);
  CO_TRY(listed);
  co_return writer.finish(listed->end);
}

}  // namespace casement::nfsd::v4
