#include "transport/rdma/cm.h"

#include <fcntl.h>

#include "base/codec.h"
#include "base/system.h"

namespace rocketnet::internal {

Error no_device_error() {
  return {Errc::kUnsupported,
          "no RDMA device serves this address; run rocketnet doctor, or use tcp:// or shm://"};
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
    return fail(system_error("cannot create an RDMA identifier"));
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

std::optional<CmEvent> CmId::next_event() const {
  rdma_cm_event* raw = nullptr;
  if (rdma_get_cm_event(channel_.get(), &raw) != 0) return std::nullopt;
  Bytes data(static_cast<const std::byte*>(raw->param.conn.private_data),
             raw->param.conn.private_data_len);
  const CmEvent event{raw->event, raw->status, raw->id, take<CmHello>(data)};
  rdma_ack_cm_event(raw);
  return event;
}

}  // namespace rocketnet::internal
