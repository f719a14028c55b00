/* Inline forms of libtirpc's codecs for numbers, which cost two indirect calls a word and were the
 * largest part of a small call. rpcgen's output is compiled with these in their place. */
#pragma once

#include <string.h> /* NOLINT(modernize-deprecated-headers): also compiled as C */

#include "rpc/xdr_views.h"

#ifdef __cplusplus
extern "C" {
#endif

/* What xdrmem_create() gives an aligned stream. Any other kind goes to libtirpc. */
extern const void* const kXdrMemoryStream;

/* These two are for streams that are known to be in memory. */
static inline bool_t xdr_put_word(XDR* xdr, uint32_t word) {
  if (xdr->x_handy < sizeof word) return FALSE;
  char* place = (char*)xdr->x_private;
  const u_int left = xdr->x_handy - (u_int)sizeof word;
  const uint32_t wire = htonl(word);
  memcpy(place, &wire, sizeof wire);
  /* Stored last, so that the next word can take them from registers. */
  xdr->x_private = place + sizeof wire;
  xdr->x_handy = left;
  return TRUE;
}

static inline bool_t xdr_get_word(XDR* xdr, uint32_t* word) {
  if (xdr->x_handy < sizeof *word) return FALSE;
  char* place = (char*)xdr->x_private;
  const u_int left = xdr->x_handy - (u_int)sizeof *word;
  uint32_t wire = 0;
  memcpy(&wire, place, sizeof wire);
  *word = ntohl(wire);
  xdr->x_private = place + sizeof wire;
  xdr->x_handy = left;
  return TRUE;
}

static inline bool_t xdr_word(XDR* xdr, uint32_t* word) {
  if (xdr->x_ops != kXdrMemoryStream || xdr->x_op == XDR_FREE) return xdr_u_int32_t(xdr, word);
  return xdr->x_op == XDR_ENCODE ? xdr_put_word(xdr, *word) : xdr_get_word(xdr, word);
}

static inline bool_t xdr_two_words(XDR* xdr, uint64_t* number) {
  uint32_t high = (uint32_t)(*number >> 32U);
  uint32_t low = (uint32_t)*number;
  if (xdr_word(xdr, &high) == 0 || xdr_word(xdr, &low) == 0) return FALSE;
  if (xdr->x_op == XDR_DECODE) *number = ((uint64_t)high << 32U) | low;
  return TRUE;
}

static inline bool_t xdr_truth(XDR* xdr, bool_t* truth) {
  uint32_t word = *truth != 0 ? TRUE : FALSE;
  if (xdr_word(xdr, &word) == 0) return FALSE;
  if (xdr->x_op == XDR_DECODE) *truth = word != 0 ? TRUE : FALSE;
  return TRUE;
}

#ifdef __cplusplus
}
#else
#define xdr_uint32_t xdr_word
#define xdr_u_int xdr_word
#define xdr_enum(xdr, value) xdr_word(xdr, (uint32_t*)(value))
#define xdr_uint64_t xdr_two_words
#define xdr_u_quad_t xdr_two_words
#define xdr_bool xdr_truth
#endif
