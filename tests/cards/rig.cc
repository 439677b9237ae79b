#include "cards/rig.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>

#include <chrono>
#include <system_error>

namespace rocket::cards {
namespace {

void require(bool done, const char* what) {
  if (!done) throw std::system_error(errno, std::generic_category(), what);
}

}  // namespace

bool becomes_readable(int fd, int timeout_ms) {
  pollfd watched{.fd = fd, .events = POLLIN};
  return ::poll(&watched, 1, timeout_ms) > 0;
}

ibv_async_event next_async_event(ibv_context* context) {
  ibv_async_event event{};
  require(becomes_readable(context->async_fd), "waiting for an asynchronous event");
  require(ibv_get_async_event(context, &event) == 0, "ibv_get_async_event");
  ibv_ack_async_event(&event);
  return event;
}

Channel::Channel() : channel_(rdma_create_event_channel()) {
  require(channel_ && ::fcntl(channel_->fd, F_SETFL, O_NONBLOCK) == 0, "making a channel");
}

Id Channel::make_id() const {
  rdma_cm_id* id = nullptr;
  require(rdma_create_id(get(), &id, nullptr, RDMA_PS_TCP) == 0, "rdma_create_id");
  return Id(id);
}

Event Channel::next() const {
  rdma_cm_event* event = nullptr;
  do {
    require(becomes_readable(channel_->fd), "waiting for an event");
  } while (rdma_get_cm_event(get(), &event) != 0);
  const auto* const data = static_cast<const char*>(event->param.conn.private_data);
  Event copy{event->event, event->status, event->id, data == nullptr ? "" : data};
  rdma_ack_cm_event(event);
  return copy;
}

Event Channel::expect(rdma_cm_event_type type) const {
  Event event = next();
  if (event.type == type) return event;
  throw std::runtime_error(std::string("expected ") + rdma_event_str(type) + " and got " +
                           rdma_event_str(event.type));
}

bool Channel::stays_quiet() const {
  rdma_cm_event* event = nullptr;
  while (becomes_readable(channel_->fd, 200)) {
    if (rdma_get_cm_event(get(), &event) != 0) continue;
    rdma_ack_cm_event(event);
    return false;
  }
  return true;
}

End::End(Id identifier, const EndOptions& chosen)
    : options(chosen), id(std::move(identifier)), domain(ibv_alloc_pd(id->verbs)) {
  require(domain != nullptr, "ibv_alloc_pd");
  region = expose(words.data(), sizeof words);
  first_word = {.addr = target().address, .length = sizeof words[0], .lkey = region->lkey};
  wakeups.reset(ibv_create_comp_channel(id->verbs));
  cq.reset(ibv_create_cq(id->verbs, 32, nullptr, wakeups.get(), 0));
  require(cq != nullptr, "ibv_create_cq");
  if (options.shared_receives) {
    ibv_srq_init_attr shared{.attr = {.max_wr = 8, .max_sge = 1}};
    srq.reset(ibv_create_srq(domain.get(), &shared));
    require(srq != nullptr, "ibv_create_srq");
  }
  ibv_qp_init_attr shape{.send_cq = cq.get(),
                         .recv_cq = cq.get(),
                         .srq = srq.get(),
                         .cap = {8, 8, 1, 1, 64},
                         .qp_type = IBV_QPT_RC};
  qp.reset(ibv_create_qp(options.domain != nullptr ? options.domain : domain.get(), &shape));
  require(qp != nullptr, "ibv_create_qp");
  move_to(IBV_QPS_INIT);
}

void End::move_to(ibv_qp_state state) const {
  ibv_qp_attr attributes{.qp_state = state};
  int mask = 0;
  require(rdma_init_qp_attr(id.get(), &attributes, &mask) == 0, "rdma_init_qp_attr");
  attributes.qp_access_flags = options.access;
  attributes.ah_attr.grh.traffic_class = options.traffic_class;
  require(ibv_modify_qp(qp.get(), &attributes, mask) == 0, "ibv_modify_qp");
}

ibv_qp_state End::state() const {
  ibv_qp_attr attributes{};
  ibv_qp_init_attr shape{};
  require(ibv_query_qp(qp.get(), &attributes, IBV_QP_STATE, &shape) == 0, "ibv_query_qp");
  return attributes.qp_state;
}

rdma_conn_param End::parameters() const {
  return {.private_data = "hello",
          .private_data_len = 6,
          .responder_resources = 1,
          .initiator_depth = 1,
          .retry_count = 6,
          .rnr_retry_count = 7,
          .qp_num = qp->qp_num};
}

Region End::expose(void* start, std::size_t bytes) const {
  Region made(ibv_reg_mr(domain.get(), start, bytes, IBV_ACCESS_LOCAL_WRITE | kRemoteAccess));
  require(made != nullptr, "ibv_reg_mr");
  return made;
}

ibv_send_wr End::request(ibv_wr_opcode opcode, const Target& target) {
  ibv_send_wr made{
      .sg_list = &first_word, .num_sge = 1, .opcode = opcode, .send_flags = IBV_SEND_SIGNALED};
  if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
    made.wr.atomic = {.remote_addr = target.address, .rkey = target.key};
  } else {
    made.wr.rdma = {.remote_addr = target.address, .rkey = target.key};
  }
  return made;
}

int End::post(ibv_send_wr request) const {
  ibv_send_wr* refused = nullptr;
  return ibv_post_send(qp.get(), &request, &refused);
}

void End::post_receive() const {
  ibv_sge whole{.addr = first_word.addr, .length = sizeof words, .lkey = region->lkey};
  ibv_recv_wr receive{.wr_id = 1, .sg_list = &whole, .num_sge = 1};
  ibv_recv_wr* refused = nullptr;
  require((srq ? ibv_post_srq_recv(srq.get(), &receive, &refused)
               : ibv_post_recv(qp.get(), &receive, &refused)) == 0,
          "posting a receive");
}

ibv_wc End::completion() const {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(10);
  ibv_wc polled{};
  while (ibv_poll_cq(cq.get(), 1, &polled) != 1) {
    require(std::chrono::steady_clock::now() < deadline, "waiting for a completion");
  }
  return polled;
}

ibv_wc_status End::perform(const ibv_send_wr& request) const {
  require(post(request) == 0, "ibv_post_send");
  return completion().status;
}

sockaddr_in address_of(const std::string& host, std::uint16_t port) {
  return {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {::inet_addr(host.c_str())}};
}

Listener::Listener(const std::string& host) : id(channel.make_id()) {
  sockaddr_in local = address_of(host);
  require(rdma_bind_addr(id.get(), reinterpret_cast<sockaddr*>(&local)) == 0, "rdma_bind_addr");
  require(rdma_listen(id.get(), 8) == 0, "rdma_listen");
}

std::unique_ptr<End> Listener::accept(const EndOptions& options) const {
  auto end = std::make_unique<End>(Id(channel.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id), options);
  end->move_to(IBV_QPS_RTR);
  end->move_to(IBV_QPS_RTS);
  rdma_conn_param parameters = end->parameters();
  require(rdma_accept(end->id.get(), &parameters) == 0, "rdma_accept");
  return end;
}

Id start_resolving(const Channel& channel, sockaddr_in address) {
  Id id = channel.make_id();
  require(rdma_resolve_addr(id.get(), nullptr, reinterpret_cast<sockaddr*>(&address), 5000) == 0,
          "rdma_resolve_addr");
  return id;
}

std::unique_ptr<End> dial(const Channel& channel, const sockaddr_in& address) {
  Id id = start_resolving(channel, address);
  channel.expect(RDMA_CM_EVENT_ADDR_RESOLVED);
  require(rdma_resolve_route(id.get(), 5000) == 0, "rdma_resolve_route");
  channel.expect(RDMA_CM_EVENT_ROUTE_RESOLVED);
  auto end = std::make_unique<End>(std::move(id), EndOptions{});
  rdma_conn_param parameters = end->parameters();
  require(rdma_connect(end->id.get(), &parameters) == 0, "rdma_connect");
  return end;
}

Event finish_dialling(const Channel& channel, const End& caller) {
  Event reply = channel.expect(RDMA_CM_EVENT_CONNECT_RESPONSE);
  caller.move_to(IBV_QPS_RTR);
  caller.move_to(IBV_QPS_RTS);
  require(rdma_establish(caller.id.get()) == 0, "rdma_establish");
  return reply;
}

Connection::Connection(const EndOptions& server_options, const std::string& host)
    : listener(host),
      caller(dial(channel, listener.address())),
      server(listener.accept(server_options)) {
  finish_dialling(channel, *caller);
  listener.channel.expect(RDMA_CM_EVENT_ESTABLISHED);
}

CardTest::CardTest() {
  for (const char* const line : {"profiles", "clear-faults", "restore", "reset-counters"}) {
    command(line);
  }
}

}  // namespace rocket::cards
