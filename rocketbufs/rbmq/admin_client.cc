#include "rbmq/client.h"
#include "rocketbufs/rin.h"

namespace rbmq {
namespace {

/// A client that only makes administrative requests: reports, and creating or deleting groups.
class AdminClient final : public internal::Client {
 public:
  AdminClient(const Runtime& runtime, std::string_view address)
      : Client(runtime, address, internal::kAdminTag, {.reconnect_for = {}}) {}
  ~AdminClient() { stop(); }

  Result<Broker::Report> report() {
    const auto totals = call({internal::Opcode::kReport}, runtime_.options().block_timeout);
    if (!totals) return rocketnet::fail(totals.error());
    const std::lock_guard lock(mutex_);
    if (well_formed_ && add_to_report(report_, *totals)) return report_;
    return rocketnet::fail(Errc::kProtocol, "the broker sent a malformed report");
  }

 private:
  std::shared_ptr<void> attach() override {
    in_.emplace(*connection_);
    in_->set_control_msg_cb([this](rocketbufs::control_msg message) { on_message(message); });
    in_->set_peer_lost_cb([this](const Error& why) { on_lost(why); });
    return nullptr;
  }

  Result<void> send(rocketbufs::control_msg message) override {
    return in_->send_control_msg(message, rocketbufs::NON_BLOCK);
  }

  void on_other(const internal::ControlMessage& message) override {
    well_formed_ = well_formed_ && add_to_report(report_, message);
  }

  Broker::Report report_{};
  bool well_formed_ = true;
  std::optional<rocketbufs::rIn> in_;  ///< Last, so that its callbacks stop first.
};

/// Creates or deletes a group, and returns the number in the reply.
Result<std::uint64_t> change_group(std::string_view address, const Runtime& runtime,
                                   internal::Opcode opcode, const internal::QueueRequest& group,
                                   std::uint32_t value) {
  if (runtime.is_inherited()) return internal::fail_inherited();
  if (group.options.group.empty())
    return rocketnet::fail(Errc::kInvalidArgument, "a group needs a name");
  internal::ControlMessage request = group.to_message(opcode);
  request.value = value;
  AdminClient client(runtime, address);
  return group.check()
      .and_then([&] { return client.connect(); })
      .and_then([&] { return client.call(request, runtime.options().block_timeout); })
      .map([](const internal::ControlMessage& reply) -> std::uint64_t { return reply.bid; });
}

}  // namespace

Result<Broker::Report> Broker::query(std::string_view address, const Runtime& runtime) {
  if (runtime.is_inherited()) return internal::fail_inherited();
  AdminClient client(runtime, address);
  return client.connect().and_then([&] { return client.report(); });
}

Result<void> Broker::create_group(std::string_view address, std::string_view pattern,
                                  std::string_view group, const Runtime& runtime) {
  return change_group(address, runtime, internal::Opcode::kCreateGroup,
                      {std::string(pattern), {.group = std::string(group)}}, 0)
      .map([](std::uint64_t) {});
}

Result<std::uint64_t> Broker::delete_group(std::string_view address, std::string_view pattern,
                                           std::string_view group, bool discard,
                                           const Runtime& runtime) {
  return change_group(address, runtime, internal::Opcode::kDeleteGroup,
                      {std::string(pattern), {.group = std::string(group)}}, discard ? 1 : 0);
}

}  // namespace rbmq
