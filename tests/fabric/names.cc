// Words for the statuses and events that the fabric can produce.
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <initializer_list>
#include <utility>

namespace {

template <typename Value>
const char* name_in(Value value, std::initializer_list<std::pair<Value, const char*>> names) {
  for (const auto& [each, name] : names) {
    if (each == value) return name;
  }
  return "unknown";
}

}  // namespace

const char* ibv_wc_status_str(ibv_wc_status status) {
  return name_in(status, {{IBV_WC_SUCCESS, "success"},
                          {IBV_WC_LOC_LEN_ERR, "local length error"},
                          {IBV_WC_LOC_QP_OP_ERR, "local QP operation error"},
                          {IBV_WC_LOC_PROT_ERR, "local protection error"},
                          {IBV_WC_WR_FLUSH_ERR, "Work Request Flushed Error"},
                          {IBV_WC_MW_BIND_ERR, "memory management operation error"},
                          {IBV_WC_REM_INV_REQ_ERR, "remote invalid request error"},
                          {IBV_WC_REM_ACCESS_ERR, "remote access error"},
                          {IBV_WC_REM_OP_ERR, "remote operation error"},
                          {IBV_WC_RETRY_EXC_ERR, "transport retry counter exceeded"},
                          {IBV_WC_RNR_RETRY_EXC_ERR, "RNR retry counter exceeded"}});
}

const char* ibv_port_state_str(ibv_port_state port_state) {
  return name_in(port_state, {{IBV_PORT_DOWN, "down"}, {IBV_PORT_ACTIVE, "active"}});
}

const char* ibv_event_type_str(ibv_event_type event) {
  return name_in(event, {{IBV_EVENT_CQ_ERR, "CQ error"},
                         {IBV_EVENT_QP_REQ_ERR, "invalid request local work queue error"},
                         {IBV_EVENT_QP_ACCESS_ERR, "local access violation work queue error"},
                         {IBV_EVENT_DEVICE_FATAL, "local catastrophic error"}});
}

const char* rdma_event_str(rdma_cm_event_type event) {
  return name_in(event, {{RDMA_CM_EVENT_ADDR_RESOLVED, "RDMA_CM_EVENT_ADDR_RESOLVED"},
                         {RDMA_CM_EVENT_ADDR_ERROR, "RDMA_CM_EVENT_ADDR_ERROR"},
                         {RDMA_CM_EVENT_ROUTE_RESOLVED, "RDMA_CM_EVENT_ROUTE_RESOLVED"},
                         {RDMA_CM_EVENT_CONNECT_REQUEST, "RDMA_CM_EVENT_CONNECT_REQUEST"},
                         {RDMA_CM_EVENT_CONNECT_ERROR, "RDMA_CM_EVENT_CONNECT_ERROR"},
                         {RDMA_CM_EVENT_UNREACHABLE, "RDMA_CM_EVENT_UNREACHABLE"},
                         {RDMA_CM_EVENT_REJECTED, "RDMA_CM_EVENT_REJECTED"},
                         {RDMA_CM_EVENT_ESTABLISHED, "RDMA_CM_EVENT_ESTABLISHED"},
                         {RDMA_CM_EVENT_DISCONNECTED, "RDMA_CM_EVENT_DISCONNECTED"},
                         {RDMA_CM_EVENT_DEVICE_REMOVAL, "RDMA_CM_EVENT_DEVICE_REMOVAL"}});
}
