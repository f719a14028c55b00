/* What a server asks of its clients' network status monitors (X/Open's XNFS). A host's state is a
 * number that grows each time it restarts. */

%#include "rpc/xdr_views.h"

const SM_PROGRAM = 100024;
const SM_V1 = 1;

const SM_STAT = 1;
const SM_NOTIFY = 6;

struct sm_name { bytes_view mon_name; };
/* The state is the monitor's own, whether or not it could monitor the named host. */
struct sm_stat_res { unsigned res_stat; int state; };
struct stat_chge { bytes_view mon_name; int state; };
