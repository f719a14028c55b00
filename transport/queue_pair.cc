#include "transport/queue_pair.h"

#include <fmt/core.h>
#include <sys/epoll.h>

#include <algorithm>
#include <array>

namespace casement::transport {
namespace {

// Work request ids: a send's is its sequence number, a Receive's its offset with this bit.
constexpr uint64_t kReceiveBit = uint64_t{1} << 63U;
constexpr uint8_t kRetries = 6;
// So much is worth a post of its own: the device moves it while the loop prepares more.
constexpr size_t kPostBytes = 64 * kKiB;
constexpr size_t kPostRequests = 8;

rdma_conn_param connection_parameters(ConstBytes private_data) {
  return {.private_data = private_data.data(),
          .private_data_len = static_cast<uint8_t>(private_data.size()),
          .retry_count = kRetries,
          .rnr_retry_count = kRetries};
}

std::unexpected<Error> shortage(const std::system_error& error) {
  return fail(error.code().value(),
              fmt::format("{}; free some memory, or close other connections", error.what()));
}

}  // namespace

template <class Request>
Request& QueuePair::Chain<Request>::add(ConstBytes bytes, uint32_t local_key) {
  // Both vectors have their full capacity from the start, so these pointers stay valid.
  Request* previous = requests.empty() ? nullptr : &requests.back();
  Request& request = requests.emplace_back();
  if (previous != nullptr) previous->next = &request;
  if (!bytes.empty()) {
    entries.push_back({address_of(bytes), static_cast<uint32_t>(bytes.size()), local_key});
    request.sg_list = &entries.back();
    request.num_sge = 1;
  }
  return request;
}

QueuePair::QueuePair(std::unique_ptr<Endpoint> endpoint, std::shared_ptr<Device> device,
                     Owner& owner)
    : endpoint_(std::move(endpoint)), device_(std::move(device)), owner_(owner) {}

QueuePair::~QueuePair() { destroy_queues(); }

void QueuePair::destroy_queues() {
  if (queues_ != nullptr && !mlx5_) rdma_destroy_qp(endpoint_->id());
  mlx5_.reset();
  queues_ = nullptr;
}

Result<> QueuePair::open(Options options) try {
  options_ = options;
  const Bytes memory =
      receive_memory_.emplace(size_t{options.receives} * options.receive_bytes).bytes();
  auto region = Region::create(*device_, memory, IBV_ACCESS_LOCAL_WRITE);
  TRY(region);
  receive_region_ = std::move(*region);

  channel_.reset(ibv_create_comp_channel(device_->context()));
  if (!channel_) return verb_failure(*device_, "create a completion channel");
  make_nonblocking(channel_->fd);
  const int vector = channel_->fd % std::max(device_->context()->num_comp_vectors, 1);
  completions_.reset(ibv_create_cq(device_->context(),
                                   static_cast<int>(kSendSlots + options.receives), nullptr,
                                   channel_.get(), vector));
  if (!completions_) return verb_failure(*device_, "create a completion queue");
  ibv_qp_init_attr attributes{
      .send_cq = completions_.get(),
      .recv_cq = completions_.get(),
      .cap = {kSendSlots, options.receives, 1, 1, device_->max_inline_bytes()},
      .qp_type = IBV_QPT_RC};
  if (options.wants_indirect_keys) {
    mlx5_ = mlx5::Queues::create(*device_, endpoint_->id(), attributes);
  }
  if (!mlx5_ && rdma_create_qp(endpoint_->id(), device_->domain(), &attributes) != 0) {
    return verb_failure(*device_, "create a queue pair");
  }
  queues_ = mlx5_ ? mlx5_->get() : endpoint_->id()->qp;

  sends_.requests.reserve(kSendSlots);
  sends_.entries.reserve(kSendSlots);
  receives_.requests.reserve(options.receives);
  receives_.entries.reserve(options.receives);
  for (size_t offset = 0; offset < memory.size(); offset += options.receive_bytes) {
    repost({memory.subspan(offset)});
  }
  post();
  if (failure_) return std::unexpected(*failure_);
  watch_.emplace(channel_->fd, EPOLLIN, [this] { on_notification(); });
  device_watch_.emplace(device_->context(), [this](const auto& event) { on_device_event(event); });
  return {};
} catch (const std::system_error& error) {
  return shortage(error);
}

Result<> QueuePair::accept(ConstBytes private_data) try {
  rdma_conn_param parameters = connection_parameters(private_data);
  parameters.initiator_depth = static_cast<uint8_t>(
      std::min<int>(endpoint_->request().initiator_depth, device_->limits().max_qp_init_rd_atom));
  if (rdma_accept(endpoint_->id(), &parameters) != 0) {
    return verb_failure(*device_, "accept the connection");
  }
  watch_connection();
  probe_timer_.start(options_.probe_interval);
  return {};
} catch (const std::system_error& error) {
  return shortage(error);
}

Task<Result<std::vector<std::byte>>> QueuePair::connect(ConstBytes private_data,
                                                        Clock::duration timeout) {
  rdma_conn_param parameters = connection_parameters(private_data);
  parameters.responder_resources =
      static_cast<uint8_t>(std::min(device_->limits().max_qp_rd_atom, 128));
  parameters.qp_num = queues_->qp_num;
  if (rdma_connect(endpoint_->id(), &parameters) != 0) co_return verb_failure(*device_, "connect");
  const auto answer = mlx5_ ? RDMA_CM_EVENT_CONNECT_RESPONSE : RDMA_CM_EVENT_ESTABLISHED;
  auto established = co_await endpoint_->expect(answer, timeout);
  CO_TRY(established);
  if (mlx5_) {
    errno = mlx5_->establish();
    if (errno != 0) co_return verb_failure(*device_, "complete the connection");
  }
  watch_connection();
  state_timer_.start(kStateInterval);
  co_return std::move(established->private_data);
}

void QueuePair::watch_connection() {
  Loop::current().poll(poll_job_);
  endpoint_->watch([this](const CmEvent& event) { on_connection_event(event); });
}

void QueuePair::on_connection_event(const CmEvent& event) {
  if (event.type == RDMA_CM_EVENT_ESTABLISHED || event.type == RDMA_CM_EVENT_ADDR_CHANGE) return;
  if (event.type == RDMA_CM_EVENT_DEVICE_REMOVAL) return on_device_event({IBV_EVENT_DEVICE_FATAL});
  if (event.type != RDMA_CM_EVENT_DISCONNECTED) {
    return close({ECONNABORTED, fmt::format("{} reported {}; check the device and its link",
                                            device_->name(), rdma_event_str(event.type))});
  }
  // A peer whose request failed here disconnects too, and that is not the news.
  if (check_state()) close({ECONNRESET});
}

void QueuePair::on_device_event(const DeviceEvent& event) {
  if (queues_ == nullptr) return;
  if (event.is_removal()) {
    evidence_.device_removed = true;
    break_down();
  } else if (event.is_queue_pair_failure() && event.subject == queues_->qp_num) {
    if (!evidence_.event) evidence_.event = event.type;
    if (check_state()) break_down();
  }
}

void QueuePair::repost(const Message& message) {
  const Bytes buffer(message.bytes.data(), options_.receive_bytes);
  receives_.add(buffer, receive_region_.local_key()).wr_id =
      kReceiveBit | static_cast<uint64_t>(buffer.data() - receive_memory_->bytes().data());
  Loop::current().defer(post_job_);
}

ibv_send_wr& QueuePair::queue(ibv_wr_opcode opcode, ConstBytes bytes, uint32_t local_key) {
  ibv_send_wr& request = sends_.add(bytes, local_key);
  request.wr_id = ++last_queued_;
  request.opcode = opcode;
  unposted_bytes_ += bytes.size();
  if (opcode != IBV_WR_RDMA_READ && !bytes.empty() && bytes.size() <= device_->max_inline_bytes()) {
    request.send_flags = IBV_SEND_INLINE;
  }
  Loop::current().defer(post_job_);
  return request;
}

void QueuePair::send(ConstBytes message, uint32_t local_key, std::optional<uint32_t> invalidate) {
  ibv_send_wr& request = queue(invalidate ? IBV_WR_SEND_WITH_INV : IBV_WR_SEND, message, local_key);
  // siw takes the key from the second field.
  if (invalidate) request.invalidate_rkey = request.wr.rdma.rkey = *invalidate;
}

void QueuePair::write(ConstBytes from, uint32_t local_key, const Segment& to) {
  queue(IBV_WR_RDMA_WRITE, from, local_key).wr.rdma = {to.address, to.key};
}

void QueuePair::read(Bytes into, uint32_t local_key, const Segment& from) {
  queue(IBV_WR_RDMA_READ, into, local_key).wr.rdma = {from.address, from.key};
}

uint32_t QueuePair::bind(ibv_mw* window, const ibv_mw_bind_info& range) {
  if (window->type == IBV_MW_TYPE_2) {
    const uint32_t key = ibv_inc_rkey(window->rkey);
    queue(IBV_WR_BIND_MW).bind_mw = {window, key, range};
    return key;
  }
  // Type 1 has a verb of its own, which posts at once.
  post();
  ibv_mw_bind request{++last_queued_, IBV_SEND_SIGNALED, range};
  if (!failure_) {
    errno = ibv_bind_mw(queues_, window, &request);
    operations_[last_queued_ % kSendSlots] = {IBV_WR_BIND_MW, 0, window->rkey};
    if (errno != 0) close(verb_failure(*device_, "bind a memory window").error());
  }
  return window->rkey;
}

uint32_t QueuePair::map(mlx5dv_mkey& key, ConstBytes bytes, uint32_t local_key, unsigned access) {
  // This posts at once, through another interface, and must not overtake the key's invalidation.
  post();
  if (!failure_) {
    errno = mlx5_->map(++last_queued_, key,
                       {address_of(bytes), static_cast<uint32_t>(bytes.size()), local_key}, access);
    operations_[last_queued_ % kSendSlots] = {IBV_WR_DRIVER1, 0, mlx5::Queues::value_of(key)};
    if (errno != 0) close(verb_failure(*device_, "program an indirect key").error());
  }
  return mlx5::Queues::value_of(key);
}

void QueuePair::invalidate(uint32_t key) { queue(IBV_WR_LOCAL_INV).invalidate_rkey = key; }

Task<Result<>> QueuePair::finish(size_t slots) {
  if (!failure_ && last_batched_ != last_queued_) {
    Batch batch;
    batch.last_request = last_batched_ = last_queued_;
    batches_.push_back(batch);
    if (unposted_bytes_ >= kPostBytes || sends_.requests.size() >= kPostRequests) post();
    co_await batch.ended.wait();
    slots_.release(slots);
    if (last_completed_ >= batch.last_request) co_return Result<>();
    co_return std::unexpected(*failure_);
  }
  if (failure_) {
    post();
    co_await closed();
  }
  slots_.release(slots);
  if (failure_) co_return std::unexpected(*failure_);
  co_return Result<>();
}

// Receives go first: a Send may tell the peer that they are there.
void QueuePair::post() {
  if (!failure_ && !receives_.requests.empty()) {
    ibv_recv_wr* refused = nullptr;
    errno = ibv_post_recv(queues_, receives_.requests.data(), &refused);
    if (errno != 0) close(verb_failure(*device_, "post a Receive").error());
  }
  if (!failure_ && !sends_.requests.empty()) {
    sends_.requests.back().send_flags |= IBV_SEND_SIGNALED;
    ibv_send_wr* refused = nullptr;
    errno = ibv_post_send(queues_, sends_.requests.data(), &refused);
    if (errno != 0) close(verb_failure(*device_, "post a work request").error());
    for (const ibv_send_wr& request : sends_.requests) {
      operations_[request.wr_id % kSendSlots] = Operation::of(request);
      // The provider needs the old key while it posts a bind, and leaves the new one to us.
      if (request.opcode == IBV_WR_BIND_MW) request.bind_mw.mw->rkey = request.bind_mw.rkey;
    }
    patience_.note_activity(Loop::current().now());
    Loop::current().poll(poll_job_);
  }
  receives_.requests.clear();
  receives_.entries.clear();
  sends_.requests.clear();
  sends_.entries.clear();
  unposted_bytes_ = 0;
}

void QueuePair::on_notification() {
  ibv_cq* queue = nullptr;
  void* context = nullptr;
  if (ibv_get_cq_event(channel_.get(), &queue, &context) != 0) return;
  ibv_ack_cq_events(queue, 1);
  armed_ = false;
  Loop::current().poll(poll_job_);
}

void QueuePair::keep_polling() {
  if (failure_) return;
  Loop& loop = Loop::current();
  if (poll()) {
    patience_.note_activity(loop.now());
  } else if (patience_.exhausted(loop.now())) {
    if (armed_) return;
    // A completion may slip in just before this, so there is one more poll.
    armed_ = true;
    ibv_req_notify_cq(completions_.get(), 0);
  }
  loop.poll(poll_job_);
}

bool QueuePair::poll() {
  std::array<ibv_wc, 64> completions;
  const int count = ibv_poll_cq(completions_.get(), completions.size(), completions.data());
  if (count < 0) close(verb_failure(*device_, "poll for completions").error());
  if (count <= 0) return false;
  Loop::current().begin_batch();
  for (const ibv_wc& completion : std::span(completions).first(static_cast<size_t>(count))) {
    complete(completion);
  }
  return true;
}

void QueuePair::complete(const ibv_wc& completion) {
  const bool receive = (completion.wr_id & kReceiveBit) != 0;
  if (completion.status != IBV_WC_SUCCESS) {
    if (completion.status != IBV_WC_WR_FLUSH_ERR && !evidence_.completion) {
      evidence_.completion = completion;
      if (!receive) evidence_.operation = operations_[completion.wr_id % kSendSlots];
    }
    break_down();
  }
  if (failure_) return;
  if (receive) {
    Message message{
        receive_memory_->bytes().subspan(completion.wr_id & ~kReceiveBit, completion.byte_len)};
    if (device_->reports_invalidation(completion))
      message.invalidated_key = completion.invalidated_rkey;
    has_received_ = true;
    owner_.on_message(message);
  } else {
    last_completed_ = completion.wr_id;
    if (probe_request_ != 0 && probe_request_ <= last_completed_) {
      probe_request_ = 0;
      slots_.release();
    }
    while (!batches_.empty() && batches_.front().last_request <= last_completed_) {
      batches_.front().ended.notify_all();
      batches_.pop_front();
    }
  }
}

// Nothing tells an idle queue pair that its peer has crashed, so it would keep its locked memory
// for ever. An empty RDMA Write needs no key and no Receive, and fails if nobody acknowledges it.
void QueuePair::probe() {
  if (failure_) return;
  probe_timer_.start(options_.probe_interval);
  if (device_->is_iwarp() && !has_received_) return;  // there the connecting side sends first
  if (patience_.quiet_for(Loop::current().now()) < options_.probe_interval) return;
  if (!check_state() || probe_request_ != 0 || !slots_.try_acquire()) return;
  queue(IBV_WR_RDMA_WRITE);
  probe_request_ = last_batched_ = last_queued_;
}

// Returns whether the queue pair still works. What the peer sent before it stopped still counts.
bool QueuePair::check_state() {
  while (!failure_ && poll()) {
  }
  if (failure_) return false;
  ibv_qp_attr attributes{};
  ibv_qp_init_attr initial{};
  if (ibv_query_qp(queues_, &attributes, IBV_QP_STATE, &initial) == 0 &&
      attributes.qp_state == IBV_QPS_ERR) {
    break_down();
  }
  return !failure_;
}

void QueuePair::break_down() {
  if (failure_) return;
  broke_down_ = true;
  close({ECONNRESET});
}

// The first sign of a failure is often a flushed Receive, with the reason still behind it.
void QueuePair::explain_breakdown() {
  while (poll()) {
  }
  device_watch_->catch_up();
  failure_ = diagnose(*device_, endpoint_->id()->port_num, evidence_);
  broke_down_ = !failure_->detail.empty();
}

void QueuePair::close(Error why) {
  if (failure_) return;
  failure_ = std::move(why);
  Loop::current().schedule(tear_down_job_);
}

// Destroying the queue pair ends all access to memory, on every device. Waiting for flushed
// completions would not do: some providers never deliver them.
void QueuePair::tear_down() {
  post();  // only empties the chains by now
  if (queues_ != nullptr) {
    if (broke_down_) explain_breakdown();
    rdma_disconnect(endpoint_->id());
    if (mlx5_) mlx5_->halt();
    owner_.on_closing();
    destroy_queues();
  }
  batches_.clear_and_dispose([](Batch* batch) { batch->ended.notify_all(); });
  torn_down_.notify_all();
}

Task<> QueuePair::closed() {
  while (!failure_ || queues_ != nullptr) co_await torn_down_.wait();
}

}  // namespace casement::transport
