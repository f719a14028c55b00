#include <algorithm>

#include "nfsd/v3/convert.h"
#include "nfsd/v3/procedures.h"
#include "nfsd/v3/status.h"

namespace casement::nfsd::v3 {
namespace {

// Cookies outlast changes and restarts, so there is nothing to verify.
constexpr cookieverf3 kCookieVerifier = 0;

struct ListingLimits {
  size_t directory_bytes;  // of file ids, names and cookies
  size_t result_bytes;     // of everything after the status
};

// Writes the results of READDIR or READDIRPLUS, for as many entries as the limits allow.
class ListingWriter {
 public:
  ListingWriter(rpc::Encoder& results, ListingLimits limits, bool plus)
      : results_(results), limits_(limits), plus_(plus) {
    results_.put(NFS3_OK);
    start_ = results_.position();
    put_head(results_, {});
  }

  bool add(const store::Entry& entry) {
    const size_t before = results_.position();
    results_.put(TRUE);
    results_.put(xdr_entry3, {entry.file_id, rpc::view_of(entry.name), entry.cookie});
    directory_bytes_ += results_.position() - before;
    if (plus_) {
      const std::optional<store::Object>& object = entry.object;
      results_.put(xdr_post_op_attr, object ? to_post_op(object->attributes) : post_op_attr{});
      results_.put(xdr_post_op_fh3, object ? to_post_op(object->handle) : post_op_fh3{});
    }
    // The first entry may exceed the directory limit, or the client could never get past it.
    if (!fits() || (!empty_ && directory_bytes_ > limits_.directory_bytes)) {
      results_.rewind(before);
      return false;
    }
    empty_ = false;
    return true;
  }

  Result<> finish(const store::Listed& listed) {
    if (!fits() || (empty_ && !listed.end)) return fail(kTooSmall);
    results_.put(FALSE);
    results_.put(listed.end ? TRUE : FALSE);
    // The directory's attributes come first, but are known last. Their size is fixed.
    rpc::Encoder head(results_.stream().subspan(start_));
    put_head(head, listed.directory);
    return {};
  }

 private:
  static void put_head(rpc::Encoder& encoder, const store::Attributes& directory) {
    encoder.put(xdr_READDIR3resok, {to_post_op(directory), kCookieVerifier});
  }

  bool fits() const {
    constexpr size_t kTailBytes = 2 * rpc::kXdrUnit;
    return results_.ok() && results_.position() - start_ + kTailBytes <= limits_.result_bytes;
  }

  rpc::Encoder& results_;
  ListingLimits limits_;
  bool plus_;
  size_t start_ = 0;
  size_t directory_bytes_ = 0;
  bool empty_ = true;
};

Task<Result<>> list(Request& request, nfs_fh3 directory, store::ListRequest wanted,
                    ListingLimits limits) {
  request.on_failure_attributes(directory);
  limits.result_bytes = std::min(limits.result_bytes, rpc::kMaxTransferBytes);
  if (const size_t room = rpc::kXdrUnit + limits.result_bytes;
      room > rpc::Call::kSmallResultBytes) {
    co_await request.call.reserve(room);
  }
  ListingWriter writer(request.call.results, limits, wanted.with_objects);
  const store::Tree::TakeEntry take = [&writer](const store::Entry& entry) {
    return writer.add(entry);
  };
  auto listed = co_await request.tree.list(request.who(), handle_of(directory), wanted, take);
  CO_TRY(listed);
  co_return writer.finish(*listed);
}

}  // namespace

Task<Result<>> serve_readdir(Request& request, const READDIR3args& args) {
  return list(request, args.dir, {.cookie = args.cookie}, {args.count, args.count});
}

Task<Result<>> serve_readdirplus(Request& request, const READDIRPLUS3args& args) {
  return list(request, args.dir, {.cookie = args.cookie, .with_objects = true},
              {args.dircount, args.maxcount});
}

}  // namespace casement::nfsd::v3
