#include "rbmq/client.h"
#include "rocketbufs/rin.h"

namespace rbmq {
namespace {

/// A client that only asks questions.
class Observer final : public internal::Client {
 public:
  Observer(const Runtime& runtime, std::string_view address)
      : Client(runtime, address, internal::kObserverTag, {.reconnect_for = {}}) {}
  ~Observer() { stop(); }

  Result<Broker::Report> report() {
    const auto totals = ask({internal::Verb::kReport}, runtime_.options().block_timeout);
    if (!totals) return rocketnet::fail(totals.error());
    const std::lock_guard lock(mutex_);
    if (well_formed_ && add_to_report(report_, *totals)) return report_;
    return rocketnet::fail(Errc::kProtocol, "the broker sent a malformed report");
  }

 private:
  std::shared_ptr<void> attach() override {
    in_.emplace(*connection_);
    in_->set_control_msg_cb([this](rocketbufs::control_msg note) { on_message(note); });
    in_->set_peer_lost_cb([this](const Error& why) { on_lost(why); });
    return nullptr;
  }

  Result<void> send(rocketbufs::control_msg note) override {
    return in_->send_control_msg(note, rocketbufs::NON_BLOCK);
  }

  void on_other(const internal::ControlMessage& note) override {
    well_formed_ = well_formed_ && add_to_report(report_, note);
  }

  Broker::Report report_{};
  bool well_formed_ = true;
  std::optional<rocketbufs::rIn> in_;  ///< Last, so that its callbacks stop first.
};

/// Returns the number in the answer.
Result<std::uint64_t> change_group(std::string_view address, const Runtime& runtime,
                                   internal::Verb verb, const internal::QueueRequest& group,
                                   std::uint32_t value) {
  if (runtime.is_inherited()) return internal::fail_inherited();
  if (group.options.group.empty())
    return rocketnet::fail(Errc::kInvalidArgument, "a group needs a name");
  internal::ControlMessage question = group.note(verb);
  question.value = value;
  Observer observer(runtime, address);
  return group.check()
      .and_then([&] { return observer.connect(); })
      .and_then([&] { return observer.ask(question, runtime.options().block_timeout); })
      .map([](const internal::ControlMessage& answer) -> std::uint64_t { return answer.bid; });
}

}  // namespace

Result<Broker::Report> Broker::query(std::string_view address, const Runtime& runtime) {
  if (runtime.is_inherited()) return internal::fail_inherited();
  Observer observer(runtime, address);
  return observer.connect().and_then([&] { return observer.report(); });
}

Result<void> Broker::create_group(std::string_view address, std::string_view pattern,
                                  std::string_view group, const Runtime& runtime) {
  return change_group(address, runtime, internal::Verb::kCreateGroup,
                      {std::string(pattern), {.group = std::string(group)}}, 0)
      .map([](std::uint64_t) {});
}

Result<std::uint64_t> Broker::delete_group(std::string_view address, std::string_view pattern,
                                           std::string_view group, bool discard,
                                           const Runtime& runtime) {
  return change_group(address, runtime, internal::Verb::kDeleteGroup,
                      {std::string(pattern), {.group = std::string(group)}}, discard ? 1 : 0);
}

}  // namespace rbmq
