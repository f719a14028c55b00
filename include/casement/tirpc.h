/* RPC-over-RDMA for programs that use libtirpc. See docs/tirpc.md. */
#pragma once

#include <rpc/rpc.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Connects, in place of clnt_create(). Use the result as any other, and end it with clnt_destroy().
 *
 * `strategy` is "auto", "mw", "mw1", "frmr" or "global"; NULL means "auto".
 * `max_results` bounds the encoded results of each call, in bytes; 0 means the most that is
 * allowed. On failure it returns NULL, and sets errno and rpc_createerr. */
CLIENT* casement_clnt_create(const char* host, uint16_t port, rpcprog_t program, rpcvers_t version,
                             const char* strategy, size_t max_results);

/* Listens, in place of svctcp_create(). Pass the result to svc_register() with protocol 0, and
 * svc_run() serves it beside any other transports. End it with svc_destroy().
 *
 * `host` is an address of an RDMA device, or a wildcard; NULL means "0.0.0.0".
 * With `port` 0, the result's xp_port tells which was chosen.
 * `allow` lists who may connect, as in "192.0.2.0/24,2001:db8::7"; NULL means anyone.
 * On failure it returns NULL, and sets errno. */
SVCXPRT* casement_svc_create(const char* host, uint16_t port, const char* allow);

/* The cause of this thread's last failure in a function above, or in a call on such a client, and
 * its remedy. It is never NULL, and is valid until the thread's next failure. */
const char* casement_rpc_error(void);

#ifdef __cplusplus
}
#endif
