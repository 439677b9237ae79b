// How a path is opened through the connection manager.

#include <algorithm>

#include "base/ip.h"
#include "base/system.h"
#include "transport/rdma/path.h"

namespace rocketnet::internal {
namespace {

constexpr int kResolveTimeoutMs = 2000;

std::uint8_t retries_of(const RdmaOptions& options) {
  return std::min<std::uint8_t>(options.retries, 6);
}

}  // namespace

Result<std::shared_ptr<Path>> Path::dial(Setup setup, const std::string& source,
                                         const Endpoint& listener, Duration answer_timeout) {
  Result<CmId> id = CmId::create();
  if (!id) return fail(id.error());
  if (std::optional<std::uint8_t> traffic_class = setup.options.traffic_class;
      traffic_class &&
      rdma_set_option(id->get(), RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &*traffic_class, 1) != 0) {
    return fail(system_error("cannot set the RDMA traffic class"));
  }
  // The connection manager picks the card, the port and a routable GID by IP address.
  SocketAddress from;
  if (!source.empty()) from = to_socket_address({"rdma", source, 0});
  if (rdma_resolve_addr(id->get(), source.empty() ? nullptr : from.get(),
                        to_socket_address(listener).get(), kResolveTimeoutMs) != 0) {
    const Error why = address_error("cannot resolve the address");
    return fail(source.empty() ? why : why.within("from " + source));
  }
  const auto path = std::make_shared<Path>(std::move(setup), std::move(*id));
  path->is_caller_ = true;
  path->answer_timeout_ = answer_timeout;
  return path;
}

void Path::answer(const CmHello& request, const Result<std::string>& key) {
  if (failure_) return;
  if (!key) return mark_failed(key.error());
  setup_.secret = *key;
  theirs_ = request;
  const auto send_reply = [this] {
    rdma_conn_param parameters = prepare_parameters(&theirs_);
    return checked_for_request(rdma_accept(id_->get(), &parameters), "cannot accept");
  };
  // A request could have been recorded and played again, so the first path waits for the handshake
  // too, where the card allows. The token of a later path works only once. On srdma:// there is
  // nothing to reach, and the caller's liveness probes must pass.
  const auto begun = id_->check_card().and_then([&] {
    return create_pair(
        [this, send_reply] { return start_pair(number() > 0 || encrypted(), send_reply); });
  });
  if (!begun) mark_failed(begun.error());
}

Result<void> Path::on_cm_event(const CmEvent& event) {
  if (failure_ || stopping_) return {};
  switch (event.type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
      return id_->check_card().and_then([this] {
        return checked(rdma_resolve_route(id_->get(), kResolveTimeoutMs), "cannot find a route");
      });
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
      return create_pair([this] { return send_request(); });
    case RDMA_CM_EVENT_CONNECT_RESPONSE:
      return on_reply(bytes_of(event.private_data));
    case RDMA_CM_EVENT_ESTABLISHED:
      if (!is_caller_ && !was_ready_) become_ready();
      return {};
    case RDMA_CM_EVENT_DEVICE_REMOVAL:
      return fail(verbs_error("the connection has failed", EIO));
    case RDMA_CM_EVENT_TIMEWAIT_EXIT:
    case RDMA_CM_EVENT_ADDR_CHANGE:
      return {};
    default:
      break;
  }
  if (event.type == RDMA_CM_EVENT_DISCONNECTED ||
      (event.type == RDMA_CM_EVENT_REJECTED && !is_caller_)) {
    mark_failed({Errc::kPeerLost, "the peer hung up"}, Cause::kHungUp);
  } else {
    mark_failed(connect_error(event), is_stale_connection(event) ? Cause::kStale : Cause::kBroken);
  }
  return {};
}

/// A listener gets no event when a caller withdraws its request. Its next call fails instead.
Result<void> Path::checked_for_request(int status, const char* what) {
  const bool withdrawn = status != 0 && errno == EINVAL && !is_caller_;
  return checked(status, what).or_else([&](const Error& why) {
    if (withdrawn) mark_failed(why, Cause::kHungUp);
  });
}

Result<StateChange> Path::change_to(ibv_qp_state state) {
  StateChange change;
  change.attributes.qp_state = state;
  return checked_for_request(rdma_init_qp_attr(id_->get(), &change.attributes, &change.mask),
                             "cannot learn the path to the peer")
      .map([&] { return change; });
}

Result<void> Path::create_pair(std::function<Result<void>()> next) {
  const Result<StateChange> to_init = change_to(IBV_QPS_INIT);
  if (!to_init) return fail(to_init.error());
  port_ = id_->get()->port_num;
  shared_ = &CompletionQueue::with_room(setup_.reactor, id_->card_name(),
                                        setup_.options.relaxed_ordering);
  member_id_ = shared_->add(shared_from_this(), setup_.domain);
  DomainPools& pools = shared_->pools_of(member_id_);
  pair_ = std::make_shared<QueuePair>(shared_->objects(), pools.objects());
  const auto take_buffers = [this] {
    device_ = &pair_->device();
    ours_.probe_key = pair_->domain().probe_key();
    if (device_->quirks().atomics && !encrypted()) ours_.flags |= CmHello::kHasAtomics;
    receives_ = std::make_unique<ReceiveQueue>(*shared_, *pair_, member_id_);
    sends_ = std::make_unique<RdmaSendQueue>(*shared_, *pair_, member_id_, *receives_);
    return receives_->post();
  };
  in_background([pair = pair_, to_init] { return pair->create(*to_init); },
                [&pools, take_buffers, next = std::move(next)] {
                  return pools.slots()
                      .check_available(kOwnSlots)
                      .and_then([&] { return pools.chunks().check_available(1); })
                      .and_then(take_buffers)
                      .and_then(next);
                });
  return {};
}

Result<void> Path::start_pair(bool allow_access, std::function<Result<void>()> next) {
  const Result<StateChange> to_receive = change_to(IBV_QPS_RTR);
  const Result<StateChange> to_send = to_receive ? change_to(IBV_QPS_RTS) : to_receive;
  if (!to_send) return fail(to_send.error());
  Connected connected{.to_receive = *to_receive,
                      .to_send = *to_send,
                      .peer_options = {},
                      .traffic_class = setup_.options.traffic_class,
                      .ack_timeout = setup_.options.ack_timeout,
                      .retries = retries_of(setup_.options)};
  if (!connected.traffic_class && theirs_.has(CmHello::kHasTrafficClass)) {
    connected.traffic_class = theirs_.traffic_class;
  }
  if (ibv_ece options{}; rdma_get_remote_ece(id_->get(), &options) == 0) {
    connected.peer_options = options;
  }
  in_background(
      [pair = pair_, connected, allow_access, atomics = has_atomics()] {
        return pair->start(connected).and_then(
            [&] { return allow_access ? pair->allow_remote_access(atomics) : Result<void>(); });
      },
      std::move(next));
  return {};
}

rdma_conn_param Path::prepare_parameters(const CmHello* request) {
  const RdmaOptions& options = setup_.options;
  ours_.cards = static_cast<std::uint8_t>(options.cards.size());
  if (options.traffic_class) ours_.flags |= CmHello::kHasTrafficClass;
  if (encrypted()) ours_.flags |= CmHello::kEncrypted;
  ours_.traffic_class = options.traffic_class.value_or(0);
  ours_.first_key = setup_.first_key;
  ours_.key_id = setup_.key_id;
  sign(ours_, setup_.secret, request);
  // The connection manager passes these on unasked only for queue pairs that it has made.
  if (std::optional<ibv_ece> vendor = pair_->vendor_options()) {
    rdma_set_local_ece(id_->get(), &*vendor);
  }
  rdma_conn_param parameters{};
  parameters.private_data = &ours_;
  parameters.private_data_len = sizeof ours_;
  parameters.responder_resources = pair_->reads_in();
  parameters.initiator_depth = pair_->reads_out();
  parameters.retry_count = retries_of(options);
  parameters.rnr_retry_count = 6;  // Credits should make this moot; 7 would hide it if not.
  parameters.qp_num = pair_->number();
  return parameters;
}

Result<void> Path::send_request() {
  answer_timer_.emplace(setup_.reactor->loop(), [this] { setup_.owner->on_unanswered(); });
  answer_timer_->start(answer_timeout_);
  rdma_conn_param parameters = prepare_parameters(nullptr);
  return checked(rdma_connect(id_->get(), &parameters), "cannot connect");
}

Result<void> Path::on_reply(Bytes private_data) {
  answer_timer_->cancel();
  return decode_hello(private_data)
      .and_then([this](const CmHello& reply) {
        theirs_ = reply;
        return verify(theirs_, setup_.secret, &ours_);
      })
      .and_then([this] {
        // The reply's proof covers our nonce, so it is no recording.
        return start_pair(true, [this] {
          return checked(rdma_establish(id_->get()), "cannot connect").map([this] {
            become_ready();
          });
        });
      });
}

void Path::become_ready() {
  was_ready_ = true;
  sends_->set_probe_key(theirs_.probe_key);
  setup_.owner->on_ready(*this);
}

}  // namespace rocketnet::internal
