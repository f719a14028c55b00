/* MOUNT version 3 (RFC 1813, appendix I), arranged like nfs3.x so that no codec allocates. */

%#include "rpc/xdr_views.h"

const MOUNT_PROGRAM = 100005;
const MOUNT_V3 = 3;

const MNTPATHLEN = 1024;
const MNTNAMLEN = 255;
const FHSIZE3 = 64;

const MOUNTPROC3_NULL = 0;
const MOUNTPROC3_MNT = 1;
const MOUNTPROC3_DUMP = 2;
const MOUNTPROC3_UMNT = 3;
const MOUNTPROC3_UMNTALL = 4;
const MOUNTPROC3_EXPORT = 5;

typedef bytes_view fhandle3;
typedef bytes_view dirpath;

enum mountstat3 {
  MNT3_OK = 0,
  MNT3ERR_PERM = 1,
  MNT3ERR_NOENT = 2,
  MNT3ERR_IO = 5,
  MNT3ERR_ACCES = 13,
  MNT3ERR_NOTDIR = 20,
  MNT3ERR_INVAL = 22,
  MNT3ERR_NAMETOOLONG = 63,
  MNT3ERR_NOTSUPP = 10004,
  MNT3ERR_SERVERFAULT = 10006
};

/* After a mountres3_ok come the number of authentication flavors, and the flavors. */
struct mountres3_ok { fhandle3 fhandle; };
union mountres3 switch (mountstat3 fhs_status) {
case MNT3_OK: mountres3_ok mountinfo;
default: void;
};

/* DUMP returns TRUE and a mountbody for each mount, then FALSE. */
struct mountbody { bytes_view ml_hostname; dirpath ml_directory; };

/* EXPORT returns TRUE, an exportnode and its groups for each export, then FALSE.
 * The groups are TRUE and a groupnode for each, then FALSE. */
struct exportnode { dirpath ex_dir; };
struct groupnode { bytes_view gr_name; };
