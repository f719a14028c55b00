#include "rpc/nfs4_views.h"

#include <type_traits>

#include "rpc/xdr_words.h"

bool_t xdr_bitmap4(XDR* xdr, bitmap4* bitmap) {
  if (xdr->x_op == XDR_FREE) return TRUE;
  if (xdr->x_op == XDR_DECODE) *bitmap = {};
  constexpr u_int kWords = std::extent_v<decltype(bitmap4::words)>;
  u_int count = kWords;
  while (count > 0 && bitmap->words[count - 1] == 0) --count;
  if (xdr_word(xdr, &count) == 0) return FALSE;
  for (u_int index = 0; index < count; ++index) {
    uint32_t later = 0;
    uint32_t& word = index < kWords ? bitmap->words[index] : later;
    if (xdr_word(xdr, &word) == 0) return FALSE;
    if (later != 0) bitmap->beyond = TRUE;
  }
  return TRUE;
}

bool_t xdr_list_view(XDR* xdr, list_view* list, bool_t (*item)(XDR*, void*), void* scratch) {
  if (xdr->x_op == XDR_FREE) return TRUE;
  if (xdr_word(xdr, &list->count) == 0) return FALSE;
  if (xdr->x_op == XDR_ENCODE) {
    return xdr_opaque(xdr, const_cast<char*>(list->items.data), list->items.size);
  }
  const u_int start = XDR_GETPOS(xdr);
  list->items.data = reinterpret_cast<const char*>(XDR_INLINE(xdr, 0));
  for (u_int index = 0; index < list->count; ++index) {
    if (item(xdr, scratch) == 0) return FALSE;
  }
  list->items.size = XDR_GETPOS(xdr) - start;
  return TRUE;
}
