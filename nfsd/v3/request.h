#pragma once

#include <rpc/nfs3.h>

#include <boost/container/static_vector.hpp>

#include "nfsd/caller.h"
#include "nfsd/exports.h"
#include "rpc/program.h"

namespace casement::nfsd::v3 {

// One call, as its procedure sees it. A procedure either succeeds through reply(), or returns an
// error, and the reply then describes the objects that it named with the on_failure calls.
class Request : Pinned {
 public:
  Request(rpc::Call& call, const Exports& exports, Admission admission)
      : call(call),
        tree(admission.exported->tree),
        exports_(exports),
        caller_(call.header.credentials, admission.squash_root) {}

  const store::Credentials& who() const { return caller_.credentials(); }
  // For a call's second handle. EXDEV if it is of another export that the caller may use.
  Result<> check_same_export(nfs_fh3 other) const;

  template <class T>
  Result<> reply(rpc::Codec<T> codec, const std::type_identity_t<T>& results) {
    call.results.put(NFS3_OK);
    call.results.put(codec, results);
    return {};
  }

  void on_failure_attributes(nfs_fh3 object) { subjects_.push_back({object, false}); }
  void on_failure_wcc(nfs_fh3 object) { subjects_.push_back({object, true}); }
  // Replaces whatever results there are.
  Task<> refuse(int error);

  rpc::Call& call;
  store::Tree& tree;

 private:
  struct Subject {
    nfs_fh3 object;
    bool as_wcc;
  };

  const Exports& exports_;
  Caller caller_;
  size_t results_start_ = call.results.position();
  boost::container::static_vector<Subject, 2> subjects_;
};

}  // namespace casement::nfsd::v3
