#include "bench/raw_client.h"

namespace casement::bench {
namespace {

constexpr auto kPatience = std::chrono::seconds(60);

void require_verb(bool succeeded) {
  if (!succeeded) throw std::runtime_error("a verb of the benchmark's client failed");
}

}  // namespace

RawClient::RawClient(const transport::Address& server, ConstBytes private_data)
    : endpoint_(or_throw(block_on(transport::Endpoint::resolve(server, kPatience)))) {
  device_ = or_throw(transport::Device::open(endpoint_->id()->verbs));
  region_ = or_throw(transport::Region::create(
      *device_, memory_.bytes(),
      IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE));
  completions_.reset(ibv_create_cq(device_->context(), 4 * kSlots, nullptr, nullptr, 0));
  ibv_qp_init_attr attributes{.send_cq = completions_.get(),
                              .recv_cq = completions_.get(),
                              .cap = {2 * kSlots, kSlots, 1, 1},
                              .qp_type = IBV_QPT_RC,
                              .sq_sig_all = 1};
  require_verb(rdma_create_qp(endpoint_->id(), device_->domain(), &attributes) == 0);
  for (size_t index = 0; index < kSlots; ++index) post_receive(index);
  rdma_conn_param parameters{.private_data = private_data.data(),
                             .private_data_len = static_cast<uint8_t>(private_data.size()),
                             .responder_resources = 16};
  require_verb(rdma_connect(endpoint_->id(), &parameters) == 0);
  or_throw(block_on(endpoint_->expect(RDMA_CM_EVENT_ESTABLISHED, kPatience)));
}

RawClient::~RawClient() {
  rdma_disconnect(endpoint_->id());
  rdma_destroy_qp(endpoint_->id());
}

void RawClient::post_receive(size_t index) {
  ibv_sge entry{transport::address_of(page(index)), kPageBytes, region_.local_key()};
  ibv_recv_wr work{.wr_id = index, .sg_list = &entry, .num_sge = 1};
  ibv_recv_wr* refused = nullptr;
  require_verb(ibv_post_recv(endpoint_->id()->qp, &work, &refused) == 0);
}

void RawClient::send(ConstBytes request) {
  ibv_sge entry{transport::address_of(request), static_cast<uint32_t>(request.size()),
                region_.local_key()};
  ibv_send_wr work{.sg_list = &entry, .num_sge = 1, .opcode = IBV_WR_SEND};
  ibv_send_wr* refused = nullptr;
  require_verb(ibv_post_send(endpoint_->id()->qp, &work, &refused) == 0);
}

ConstBytes RawClient::take_reply() {
  ibv_wc completion{};
  while (ibv_poll_cq(completions_.get(), 1, &completion) == 1) {
    require_verb(completion.status == IBV_WC_SUCCESS);
    if (completion.opcode != IBV_WC_RECV) continue;
    post_receive(completion.wr_id);  // at the back of the queue
    return page(completion.wr_id).first(completion.byte_len);
  }
  return {};
}

ConstBytes RawClient::call(ConstBytes request) {
  send(request);
  for (const auto end = Clock::now() + kPatience; Clock::now() < end;) {
    if (const ConstBytes reply = take_reply(); !reply.empty()) return reply;
    block_on(sleep_for(std::chrono::milliseconds(1)));
  }
  throw std::runtime_error("the server did not answer");
}

}  // namespace casement::bench
