#include "transport/rdma/cm.h"

#include <fcntl.h>
#include <fmt/core.h>

#include "base/ip.h"
#include "base/system.h"
#include "transport/rdma/cm_hello.h"
#include "transport/rdma/verbs.h"

namespace rocketnet::internal {
namespace {

// The reasons for a rejection, from the InfiniBand specification.
constexpr int kNoListener = 8;
constexpr int kStaleConnection = 10;
constexpr int kRejectedByProgram = 28;

}  // namespace

Error no_device_error() {
  return {Errc::kUnsupported,
          "no RDMA device serves this address; run rocketnet doctor, or use tcp:// or shm://"};
}

Error address_error(const char* what) {
  return errno == ENODEV ? no_device_error() : system_error(what);
}

Error connect_error(const CmEvent& event) {
  if (event.type == RDMA_CM_EVENT_ADDR_ERROR && event.status == -ENODEV) return no_device_error();
  if (event.type == RDMA_CM_EVENT_REJECTED && event.status == kNoListener) {
    return system_error("cannot connect", ECONNREFUSED);
  }
  if (event.type == RDMA_CM_EVENT_REJECTED && event.status == kRejectedByProgram) {
    return decode_rejection(bytes_of(event.private_data));
  }
  return {Errc::kPeerLost,
          fmt::format("cannot reach the peer ({}, status {}); run rocketnet doctor on both hosts",
                      rdma_event_str(event.type), event.status)};
}

bool is_stale_connection(const CmEvent& event) {
  return event.type == RDMA_CM_EVENT_REJECTED && event.status == kStaleConnection;
}

Result<void> CmId::open_channel() {
  channel_.reset(rdma_create_event_channel());
  if (!channel_ && (errno == ENODEV || errno == ENOENT || errno == ENOSYS)) {
    return fail(no_device_error());
  }
  if (!channel_ || ::fcntl(channel_->fd, F_SETFL, O_NONBLOCK) != 0) {
    return fail(system_error("cannot open the RDMA connection manager"));
  }
  return {};
}

Result<CmId> CmId::create() {
  CmId made;
  if (auto opened = made.open_channel(); !opened) return fail(opened.error());
  rdma_cm_id* id = nullptr;
  if (rdma_create_id(made.channel_.get(), &id, nullptr, RDMA_PS_TCP) != 0) {
    return fail(address_error("cannot create an RDMA identifier"));
  }
  made.id_.reset(id);
  return made;
}

Result<CmId> CmId::adopt(rdma_cm_id* id) {
  CmId made;
  made.id_.reset(id);
  if (auto opened = made.open_channel(); !opened) return fail(opened.error());
  if (rdma_migrate_id(id, made.channel_.get()) != 0) {
    return fail(system_error("cannot take an RDMA connection"));
  }
  return made;
}

Result<CmId> CmId::listen(const Endpoint& endpoint) {
  Result<CmId> id = create();
  if (!id) return id;
  if (rdma_bind_addr(id->get(), to_socket_address(endpoint).get()) != 0) {
    return fail(address_error("cannot listen"));
  }
  if (const auto usable = id->check_card(); !usable) return fail(usable.error());
  if (rdma_listen(id->get(), SOMAXCONN) != 0) return fail(address_error("cannot listen"));
  return id;
}

Endpoint CmId::local_endpoint() const { return to_endpoint("rdma", rdma_get_local_addr(get())); }

Endpoint CmId::peer_endpoint() const { return to_endpoint("rdma", rdma_get_peer_addr(get())); }

std::string CmId::card_name() const {
  return id_->verbs == nullptr ? "" : ibv_get_device_name(id_->verbs->device);
}

Result<void> CmId::check_card() const {
  return id_->verbs == nullptr ? Result<void>() : check_protocol(protocol_of(*id_->verbs->device));
}

std::optional<CmEvent> CmId::next_event() const {
  rdma_cm_event* raw = nullptr;
  if (rdma_get_cm_event(channel_.get(), &raw) != 0) return std::nullopt;
  CmEvent event{raw->event, raw->status, raw->id, {}};
  if (const void* const data = raw->param.conn.private_data) {
    event.private_data.assign(static_cast<const char*>(data), raw->param.conn.private_data_len);
  }
  rdma_ack_cm_event(raw);
  return event;
}

void CmId::reject(const Error& why) const {
  const CmRejection rejection = encode_rejection(why);
  rdma_reject(get(), &rejection, sizeof rejection);
}

}  // namespace rocketnet::internal
