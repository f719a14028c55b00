/* The network lock manager, version 4 (RFC 1813, appendix II, and X/Open's XNFS), arranged like
 * nfs3.x so that no codec allocates. */

%#include "rpc/xdr_views.h"

const NLM_PROGRAM = 100021;
const NLM_V4 = 4;
const LM_MAXSTRLEN = 1024;

/* Each _MSG is its plain procedure, but the results come back as a call to its _RES. */
const NLMPROC4_TEST = 1;
const NLMPROC4_LOCK = 2;
const NLMPROC4_CANCEL = 3;
const NLMPROC4_UNLOCK = 4;
const NLMPROC4_GRANTED = 5;
const NLMPROC4_TEST_MSG = 6;
const NLMPROC4_LOCK_MSG = 7;
const NLMPROC4_CANCEL_MSG = 8;
const NLMPROC4_UNLOCK_MSG = 9;
const NLMPROC4_GRANTED_MSG = 10;
const NLMPROC4_TEST_RES = 11;
const NLMPROC4_LOCK_RES = 12;
const NLMPROC4_CANCEL_RES = 13;
const NLMPROC4_UNLOCK_RES = 14;
const NLMPROC4_GRANTED_RES = 15;
const NLMPROC4_SHARE = 20;
const NLMPROC4_UNSHARE = 21;
const NLMPROC4_NM_LOCK = 22;
const NLMPROC4_FREE_ALL = 23;

enum nlm4_stats {
  NLM4_GRANTED = 0,
  NLM4_DENIED = 1,
  NLM4_DENIED_NOLOCKS = 2,
  NLM4_BLOCKED = 3,
  NLM4_DENIED_GRACE_PERIOD = 4,
  NLM4_DEADLCK = 5,
  NLM4_ROFS = 6,
  NLM4_STALE_FH = 7,
  NLM4_FBIG = 8,
  NLM4_FAILED = 9
};

/* A length of 0 reaches the end of any file. */
struct nlm4_lock {
  bytes_view caller_name;
  bytes_view fh;
  bytes_view oh;
  int svid;
  unsigned hyper l_offset;
  unsigned hyper l_len;
};

struct nlm4_holder {
  bool exclusive;
  int svid;
  bytes_view oh;
  unsigned hyper l_offset;
  unsigned hyper l_len;
};

/* GRANTED takes these too. */
struct nlm4_testargs { bytes_view cookie; bool exclusive; nlm4_lock alock; };
struct nlm4_lockargs {
  bytes_view cookie;
  bool block;
  bool exclusive;
  nlm4_lock alock;
  bool reclaim;
  int state;
};
struct nlm4_cancargs { bytes_view cookie; bool block; bool exclusive; nlm4_lock alock; };
struct nlm4_unlockargs { bytes_view cookie; nlm4_lock alock; };

/* After TEST's NLM4_DENIED comes an nlm4_holder, and after a share's status a sequence number. */
struct nlm4_res { bytes_view cookie; nlm4_stats stat; };

/* Both masks have 1 for reading and 2 for writing. The mode is what others are denied. */
struct nlm4_share {
  bytes_view caller_name;
  bytes_view fh;
  bytes_view oh;
  unsigned mode;
  unsigned access;
};
struct nlm4_shareargs { bytes_view cookie; nlm4_share share; bool reclaim; };

struct nlm4_notify { bytes_view name; int state; };
