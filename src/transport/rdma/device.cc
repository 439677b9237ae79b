#include "transport/rdma/device.h"

#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "base/random.h"
#include "rocketnet/log.h"
#include "transport/rdma/setup_thread.h"

namespace rocketnet::internal {

Result<Device*> Device::open(const std::string& name) {
  static auto* const mutex = new std::mutex;
  static auto* const devices = new std::multimap<std::string, std::unique_ptr<Device>>;
  const std::lock_guard lock(*mutex);
  if (const auto [first, end] = devices->equal_range(name); first != end) {
    if (Device& latest = *std::prev(end)->second; latest.answers()) return &latest;
  }
  std::unique_ptr<Device> made(new Device(name));
  if (auto ready = made->initialize(); !ready) return fail(ready.error());
  Device* const device = devices->emplace(name, std::move(made))->second.get();
  SetupThread::for_queues().run([device] {
    device->event_watch_.emplace(SetupThread::for_queues().loop(), device->context()->async_fd,
                                 [device](Readiness) { device->read_event(); });
  });
  return device;
}

Result<void> Device::initialize() {
  const CardList cards;
  const auto card = std::ranges::find_if(
      cards.all(), [this](ibv_device* each) { return ibv_get_device_name(each) == name_; });
  if (card == cards.all().end()) return fail(verbs_error("cannot find " + name_, EIO));
  if (auto usable = check_protocol(protocol_of(**card)); !usable) return usable;
  context_.reset(ibv_open_device(*card));
  if (!context_ || ::fcntl(context_->async_fd, F_SETFL, O_NONBLOCK) != 0) {
    return fail(verbs_error("cannot open " + name_));
  }
  if (const int cause = ibv_query_device(context(), &limits_); cause != 0) {
    return fail(verbs_error("cannot query " + name_, cause));
  }
  quirks_ = quirks_of(identify(**card, limits_));
  numa_node_ = numa_node_of(**card);
  vectors_dealt_ = static_cast<unsigned>(entropy());  // Processes should not all start at one.
  return {};
}

/// The event that announces a removal may not have been read yet.
bool Device::answers() const {
  ibv_device_attr limits{};
  return !removed_ && ibv_query_device(context(), &limits) == 0;
}

int Device::next_vector() {
  return static_cast<int>(vectors_dealt_++ % std::max(context_->num_comp_vectors, 1));
}

void Device::read_event() {
  using Scope = DeviceFailure::Scope;
  ibv_async_event event{};
  if (ibv_get_async_event(context(), &event) != 0) {
    if (!would_block(errno)) report({});
    return;
  }
  const auto port = static_cast<std::uint32_t>(event.element.port_num);
  switch (event.event_type) {
    case IBV_EVENT_DEVICE_FATAL:
      report({});
      break;
    case IBV_EVENT_PORT_ERR:
      log(LogLevel::kWarning, fmt::format("{} port {} is down", name_, port));
      report({.scope = Scope::kPort, .number = port});
      break;
    case IBV_EVENT_PORT_ACTIVE:
      log(LogLevel::kInfo, fmt::format("{} port {} is up", name_, port));
      break;
    case IBV_EVENT_CQ_ERR:
      report({.scope = Scope::kCompletionQueue, .completion_queue = event.element.cq});
      break;
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
      report({.scope = Scope::kQueuePair, .number = event.element.qp->qp_num});
      break;
    default:
      break;
  }
  ibv_ack_async_event(&event);
}

void Device::report(const DeviceFailure& failure) {
  if (failure.scope == DeviceFailure::Scope::kDevice) {
    log(LogLevel::kWarning, name_ + " has been reset or removed");
    removed_ = true;
    event_watch_.reset();  // Its descriptor would stay readable for ever.
  }
  std::erase_if(subscribers_, [&](const OnFailure& on_failure) { return !on_failure(failure); });
}

}  // namespace rocketnet::internal
