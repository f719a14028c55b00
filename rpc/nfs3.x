/* NFS version 3 (RFC 1813), under the RFC's names, arranged so that no codec allocates:
 * variable-length items are views into the message, and lists are coded an entry at a time.
 * Views do not check a maximum length; their users do. */

%#include "rpc/xdr_views.h"

const NFS_PROGRAM = 100003;
const NFS_V3 = 3;

const NFS3_FHSIZE = 64;
const NFS3_COOKIEVERFSIZE = 8;
const NFS3_CREATEVERFSIZE = 8;
const NFS3_WRITEVERFSIZE = 8;

const NFSPROC3_NULL = 0;
const NFSPROC3_GETATTR = 1;
const NFSPROC3_SETATTR = 2;
const NFSPROC3_LOOKUP = 3;
const NFSPROC3_ACCESS = 4;
const NFSPROC3_READLINK = 5;
const NFSPROC3_READ = 6;
const NFSPROC3_WRITE = 7;
const NFSPROC3_CREATE = 8;
const NFSPROC3_MKDIR = 9;
const NFSPROC3_SYMLINK = 10;
const NFSPROC3_MKNOD = 11;
const NFSPROC3_REMOVE = 12;
const NFSPROC3_RMDIR = 13;
const NFSPROC3_RENAME = 14;
const NFSPROC3_LINK = 15;
const NFSPROC3_READDIR = 16;
const NFSPROC3_READDIRPLUS = 17;
const NFSPROC3_FSSTAT = 18;
const NFSPROC3_FSINFO = 19;
const NFSPROC3_PATHCONF = 20;
const NFSPROC3_COMMIT = 21;

typedef bytes_view filename3;
typedef bulk_view nfspath3;
typedef uint64_t fileid3;
typedef uint64_t cookie3;
typedef uint64_t size3;
typedef uint64_t offset3;
typedef uint32_t uid3;
typedef uint32_t gid3;
typedef uint32_t mode3;
typedef uint32_t count3;
/* Eight opaque bytes each, which are the same on the wire as one big-endian number. */
typedef uint64_t cookieverf3;
typedef uint64_t createverf3;
typedef uint64_t writeverf3;

enum nfsstat3 {
  NFS3_OK = 0,
  NFS3ERR_PERM = 1,
  NFS3ERR_NOENT = 2,
  NFS3ERR_IO = 5,
  NFS3ERR_NXIO = 6,
  NFS3ERR_ACCES = 13,
  NFS3ERR_EXIST = 17,
  NFS3ERR_XDEV = 18,
  NFS3ERR_NODEV = 19,
  NFS3ERR_NOTDIR = 20,
  NFS3ERR_ISDIR = 21,
  NFS3ERR_INVAL = 22,
  NFS3ERR_FBIG = 27,
  NFS3ERR_NOSPC = 28,
  NFS3ERR_ROFS = 30,
  NFS3ERR_MLINK = 31,
  NFS3ERR_NAMETOOLONG = 63,
  NFS3ERR_NOTEMPTY = 66,
  NFS3ERR_DQUOT = 69,
  NFS3ERR_STALE = 70,
  NFS3ERR_REMOTE = 71,
  NFS3ERR_BADHANDLE = 10001,
  NFS3ERR_NOT_SYNC = 10002,
  NFS3ERR_BAD_COOKIE = 10003,
  NFS3ERR_NOTSUPP = 10004,
  NFS3ERR_TOOSMALL = 10005,
  NFS3ERR_SERVERFAULT = 10006,
  NFS3ERR_BADTYPE = 10007,
  NFS3ERR_JUKEBOX = 10008
};

enum ftype3 { NF3REG = 1, NF3DIR = 2, NF3BLK = 3, NF3CHR = 4, NF3LNK = 5, NF3SOCK = 6, NF3FIFO = 7 };

struct specdata3 { uint32_t specdata1; uint32_t specdata2; };
struct nfs_fh3 { bytes_view data; };
struct nfstime3 { uint32_t seconds; uint32_t nseconds; };

struct fattr3 {
  ftype3 type;
  mode3 mode;
  uint32_t nlink;
  uid3 uid;
  gid3 gid;
  size3 size;
  size3 used;
  specdata3 rdev;
  uint64_t fsid;
  fileid3 fileid;
  nfstime3 atime;
  nfstime3 mtime;
  nfstime3 ctime;
};
struct wcc_attr { size3 size; nfstime3 mtime; nfstime3 ctime; };

union post_op_attr switch (bool attributes_follow) { case TRUE: fattr3 attributes; case FALSE: void; };
union pre_op_attr switch (bool attributes_follow) { case TRUE: wcc_attr attributes; case FALSE: void; };
union post_op_fh3 switch (bool handle_follows) { case TRUE: nfs_fh3 handle; case FALSE: void; };
struct wcc_data { pre_op_attr before; post_op_attr after; };

enum time_how { DONT_CHANGE = 0, SET_TO_SERVER_TIME = 1, SET_TO_CLIENT_TIME = 2 };
union set_mode3 switch (bool set_it) { case TRUE: mode3 mode; case FALSE: void; };
union set_uid3 switch (bool set_it) { case TRUE: uid3 uid; case FALSE: void; };
union set_gid3 switch (bool set_it) { case TRUE: gid3 gid; case FALSE: void; };
union set_size3 switch (bool set_it) { case TRUE: size3 size; case FALSE: void; };
union set_atime switch (time_how set_it) {
case SET_TO_CLIENT_TIME: nfstime3 atime;
case SET_TO_SERVER_TIME: void;
case DONT_CHANGE: void;
};
union set_mtime switch (time_how set_it) {
case SET_TO_CLIENT_TIME: nfstime3 mtime;
case SET_TO_SERVER_TIME: void;
case DONT_CHANGE: void;
};
struct sattr3 {
  set_mode3 mode;
  set_uid3 uid;
  set_gid3 gid;
  set_size3 size;
  set_atime atime;
  set_mtime mtime;
};

struct diropargs3 { nfs_fh3 dir; filename3 name; };

struct GETATTR3args { nfs_fh3 object; };
struct GETATTR3resok { fattr3 obj_attributes; };
union GETATTR3res switch (nfsstat3 status) {
case NFS3_OK: GETATTR3resok resok;
default: void;
};

union sattrguard3 switch (bool check) { case TRUE: nfstime3 obj_ctime; case FALSE: void; };
struct SETATTR3args { nfs_fh3 object; sattr3 new_attributes; sattrguard3 guard; };
struct SETATTR3resok { wcc_data obj_wcc; };
struct SETATTR3resfail { wcc_data obj_wcc; };
union SETATTR3res switch (nfsstat3 status) {
case NFS3_OK: SETATTR3resok resok;
default: SETATTR3resfail resfail;
};

struct LOOKUP3args { diropargs3 what; };
struct LOOKUP3resok { nfs_fh3 object; post_op_attr obj_attributes; post_op_attr dir_attributes; };
struct LOOKUP3resfail { post_op_attr dir_attributes; };
union LOOKUP3res switch (nfsstat3 status) {
case NFS3_OK: LOOKUP3resok resok;
default: LOOKUP3resfail resfail;
};

const ACCESS3_READ = 0x01;
const ACCESS3_LOOKUP = 0x02;
const ACCESS3_MODIFY = 0x04;
const ACCESS3_EXTEND = 0x08;
const ACCESS3_DELETE = 0x10;
const ACCESS3_EXECUTE = 0x20;
struct ACCESS3args { nfs_fh3 object; uint32_t access; };
struct ACCESS3resok { post_op_attr obj_attributes; uint32_t access; };
struct ACCESS3resfail { post_op_attr obj_attributes; };
union ACCESS3res switch (nfsstat3 status) {
case NFS3_OK: ACCESS3resok resok;
default: ACCESS3resfail resfail;
};

struct READLINK3args { nfs_fh3 symlink; };
struct READLINK3resok { post_op_attr symlink_attributes; nfspath3 data; };
struct READLINK3resfail { post_op_attr symlink_attributes; };
union READLINK3res switch (nfsstat3 status) {
case NFS3_OK: READLINK3resok resok;
default: READLINK3resfail resfail;
};

struct READ3args { nfs_fh3 file; offset3 offset; count3 count; };
struct READ3resok { post_op_attr file_attributes; count3 count; bool eof; bulk_view data; };
struct READ3resfail { post_op_attr file_attributes; };
union READ3res switch (nfsstat3 status) {
case NFS3_OK: READ3resok resok;
default: READ3resfail resfail;
};

enum stable_how { UNSTABLE = 0, DATA_SYNC = 1, FILE_SYNC = 2 };
/* A stable_how, as a plain number: rpcgen's codecs let any value into an enum. */
typedef uint32_t stable_how3;
struct WRITE3args { nfs_fh3 file; offset3 offset; count3 count; stable_how3 stable; bulk_view data; };
struct WRITE3resok { wcc_data file_wcc; count3 count; stable_how3 committed; writeverf3 verf; };
struct WRITE3resfail { wcc_data file_wcc; };
union WRITE3res switch (nfsstat3 status) {
case NFS3_OK: WRITE3resok resok;
default: WRITE3resfail resfail;
};

enum createmode3 { UNCHECKED = 0, GUARDED = 1, EXCLUSIVE = 2 };
union createhow3 switch (createmode3 mode) {
case UNCHECKED:
case GUARDED: sattr3 obj_attributes;
case EXCLUSIVE: createverf3 verf;
};
struct CREATE3args { diropargs3 where; createhow3 how; };
struct CREATE3resok { post_op_fh3 obj; post_op_attr obj_attributes; wcc_data dir_wcc; };
struct CREATE3resfail { wcc_data dir_wcc; };
union CREATE3res switch (nfsstat3 status) {
case NFS3_OK: CREATE3resok resok;
default: CREATE3resfail resfail;
};

/* The results of MKDIR, SYMLINK and MKNOD are the same on the wire as those of CREATE. */
struct MKDIR3args { diropargs3 where; sattr3 attributes; };
typedef CREATE3res MKDIR3res;

struct symlinkdata3 { sattr3 symlink_attributes; nfspath3 symlink_data; };
struct SYMLINK3args { diropargs3 where; symlinkdata3 symlink; };
typedef CREATE3res SYMLINK3res;

struct devicedata3 { sattr3 dev_attributes; specdata3 spec; };
union mknoddata3 switch (ftype3 type) {
case NF3CHR:
case NF3BLK: devicedata3 device;
case NF3SOCK:
case NF3FIFO: sattr3 pipe_attributes;
case NF3REG:
case NF3DIR:
case NF3LNK: void;
};
struct MKNOD3args { diropargs3 where; mknoddata3 what; };
typedef CREATE3res MKNOD3res;

struct REMOVE3args { diropargs3 object; };
struct REMOVE3resok { wcc_data dir_wcc; };
struct REMOVE3resfail { wcc_data dir_wcc; };
union REMOVE3res switch (nfsstat3 status) {
case NFS3_OK: REMOVE3resok resok;
default: REMOVE3resfail resfail;
};

typedef REMOVE3args RMDIR3args;
typedef REMOVE3res RMDIR3res;

struct RENAME3args { diropargs3 from; diropargs3 to; };
struct RENAME3resok { wcc_data fromdir_wcc; wcc_data todir_wcc; };
struct RENAME3resfail { wcc_data fromdir_wcc; wcc_data todir_wcc; };
union RENAME3res switch (nfsstat3 status) {
case NFS3_OK: RENAME3resok resok;
default: RENAME3resfail resfail;
};

struct LINK3args { nfs_fh3 file; diropargs3 link; };
struct LINK3resok { post_op_attr file_attributes; wcc_data linkdir_wcc; };
struct LINK3resfail { post_op_attr file_attributes; wcc_data linkdir_wcc; };
union LINK3res switch (nfsstat3 status) {
case NFS3_OK: LINK3resok resok;
default: LINK3resfail resfail;
};

/* After a READDIR3resok come TRUE and an entry3 for each entry, then FALSE, then the eof flag. */
struct READDIR3args { nfs_fh3 dir; cookie3 cookie; cookieverf3 cookieverf; count3 count; };
struct entry3 { fileid3 fileid; filename3 name; cookie3 cookie; };
struct READDIR3resok { post_op_attr dir_attributes; cookieverf3 cookieverf; };
struct READDIR3resfail { post_op_attr dir_attributes; };
union READDIR3res switch (nfsstat3 status) {
case NFS3_OK: READDIR3resok resok;
default: READDIR3resfail resfail;
};

/* The same, with an entryplus3 for each entry. */
struct READDIRPLUS3args {
  nfs_fh3 dir;
  cookie3 cookie;
  cookieverf3 cookieverf;
  count3 dircount;
  count3 maxcount;
};
struct entryplus3 {
  fileid3 fileid;
  filename3 name;
  cookie3 cookie;
  post_op_attr name_attributes;
  post_op_fh3 name_handle;
};
typedef READDIR3res READDIRPLUS3res;

struct FSSTAT3args { nfs_fh3 fsroot; };
struct FSSTAT3resok {
  post_op_attr obj_attributes;
  size3 tbytes;
  size3 fbytes;
  size3 abytes;
  size3 tfiles;
  size3 ffiles;
  size3 afiles;
  uint32_t invarsec;
};
struct FSSTAT3resfail { post_op_attr obj_attributes; };
union FSSTAT3res switch (nfsstat3 status) {
case NFS3_OK: FSSTAT3resok resok;
default: FSSTAT3resfail resfail;
};

const FSF3_LINK = 0x01;
const FSF3_SYMLINK = 0x02;
const FSF3_HOMOGENEOUS = 0x08;
const FSF3_CANSETTIME = 0x10;
struct FSINFO3args { nfs_fh3 fsroot; };
struct FSINFO3resok {
  post_op_attr obj_attributes;
  uint32_t rtmax;
  uint32_t rtpref;
  uint32_t rtmult;
  uint32_t wtmax;
  uint32_t wtpref;
  uint32_t wtmult;
  uint32_t dtpref;
  size3 maxfilesize;
  nfstime3 time_delta;
  uint32_t properties;
};
struct FSINFO3resfail { post_op_attr obj_attributes; };
union FSINFO3res switch (nfsstat3 status) {
case NFS3_OK: FSINFO3resok resok;
default: FSINFO3resfail resfail;
};

struct PATHCONF3args { nfs_fh3 object; };
struct PATHCONF3resok {
  post_op_attr obj_attributes;
  uint32_t linkmax;
  uint32_t name_max;
  bool no_trunc;
  bool chown_restricted;
  bool case_insensitive;
  bool case_preserving;
};
struct PATHCONF3resfail { post_op_attr obj_attributes; };
union PATHCONF3res switch (nfsstat3 status) {
case NFS3_OK: PATHCONF3resok resok;
default: PATHCONF3resfail resfail;
};

struct COMMIT3args { nfs_fh3 file; offset3 offset; count3 count; };
struct COMMIT3resok { wcc_data file_wcc; writeverf3 verf; };
struct COMMIT3resfail { wcc_data file_wcc; };
union COMMIT3res switch (nfsstat3 status) {
case NFS3_OK: COMMIT3resok resok;
default: COMMIT3resfail resfail;
};
