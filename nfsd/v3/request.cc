#include "nfsd/v3/request.h"

#include "core/log.h"
#include "nfsd/v3/convert.h"
#include "nfsd/v3/status.h"

namespace casement::nfsd::v3 {

Result<> Request::check_same_export(nfs_fh3 other) const {
  const auto admission = exports_.admit(call.peer, handle_of(other));
  TRY(admission);
  if (&admission->exported->tree != &tree) return fail(EXDEV);
  return {};
}

Task<> Request::refuse(int error) {
  const uint32_t procedure = call.header.procedure.number;
  const nfsstat3 status = status_for(procedure, error);
  if (status == NFS3ERR_IO || status == NFS3ERR_SERVERFAULT) {
    log::debug("NFSv3 procedure {} from {} failed: {}", procedure, call.peer.remote.text(),
               errno_text(error));
  }
  call.results.rewind(results_start_);
  call.results.put(xdr_nfsstat3, status);
  for (const Subject& subject : subjects_) {
    const auto attributes = co_await tree.attributes(handle_of(subject.object));
    if (subject.as_wcc) call.results.put(xdr_pre_op_attr, {});
    call.results.put(xdr_post_op_attr, attributes ? to_post_op(*attributes) : post_op_attr{});
  }
}

}  // namespace casement::nfsd::v3
