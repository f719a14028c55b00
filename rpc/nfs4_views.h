/* Types for nfs4.x to use in place of counted arrays, which rpcgen's codecs would allocate.
 * This header is also compiled as C, by rpcgen's output. */
#pragma once

#include "rpc/xdr_views.h"

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(modernize-use-using,readability-identifier-naming,modernize-avoid-c-arrays) */
typedef struct {
  uint32_t words[3]; /* enough for every attribute that an RFC defines */
  bool_t beyond;     /* a bit was set in a later word; ignored when encoding */
} bitmap4;

/* A counted array whose items stay encoded, for a Decoder to read or an Encoder to prepare. */
typedef struct {
  u_int count;
  bytes_view items;
} list_view;
/* NOLINTEND(modernize-use-using,readability-identifier-naming,modernize-avoid-c-arrays) */

bool_t xdr_bitmap4(XDR* xdr, bitmap4* bitmap);
/* Decoding checks every item, by passing it through `scratch`. */
bool_t xdr_list_view(XDR* xdr, list_view* list, bool_t (*item)(XDR*, void*), void* scratch);

#ifdef __cplusplus
}
#endif
