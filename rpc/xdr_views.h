/* Types for .x files to use in place of opaque<> and string<>. They decode without allocating, by
 * pointing into the message. This header is also compiled as C, by rpcgen's output. */
#pragma once

#include <rpc/rpc.h>

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(modernize-use-using,readability-identifier-naming) */
typedef struct {
  const char* data;
  u_int size;
} bytes_view;

/* The same on the wire, but RDMA may carry it in a chunk of its own. */
typedef bytes_view bulk_view;
/* NOLINTEND(modernize-use-using,readability-identifier-naming) */

bool_t xdr_bytes_view(XDR* xdr, bytes_view* view);
bool_t xdr_bulk_view(XDR* xdr, bulk_view* view);

#ifdef __cplusplus
}
#endif
