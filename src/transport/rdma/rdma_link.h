#pragma once

#include <optional>
#include <unordered_map>

#include "core/link.h"
#include "transport/rdma/cm.h"
#include "transport/rdma/queue_pair.h"
#include "transport/rdma/send_engine.h"

namespace rocketnet::internal {

/// A link over a reliable-connection queue pair. Frames travel as a stream cut into sends.
class RdmaLink final : public Link {
 public:
  /// A caller's `id` is resolving its address. For a listener's, call `accept` next.
  RdmaLink(LinkSetup setup, std::string peer, CmId id);

  [[nodiscard]] Result<void> accept();

  std::size_t poll() override;
  [[nodiscard]] std::string atomic_domain() const override { return device_name_; }

 private:
  [[nodiscard]] std::size_t backlog_bytes() const override { return engine_->backlog_bytes(); }
  void enqueue(std::span<const Op> batch, Ticket first) override;
  void enqueue_control(Bytes head, Bytes tail) override;
  void transmit() override;
  void transmit_last() override;
  Result<std::uint32_t> grant(const std::shared_ptr<Memory>& memory, Access access) override;
  void withdraw(std::uint32_t key) override;
  void shut() override;
  bool on_frame(const FrameHeader& header, Bytes body) override;
  void on_trusted() override;
  bool arm() override;
  void on_tick() override;
  [[nodiscard]] std::size_t queue_memory() const override { return engine_->allocated_bytes(); }
  void shrink_queue() override { engine_->shrink(); }

  [[nodiscard]] Result<void> on_cm_event(const CmEvent& event);
  [[nodiscard]] Result<void> create_pair();
  std::size_t take_completions();
  void on_receive(const ibv_wc& completion);
  void on_failure(const ibv_wc& completion);

  std::optional<CmId> id_;
  std::optional<Watch> cm_watch_;
  std::unordered_multimap<std::uint32_t, SharedRegistration> exposed_;
  std::unique_ptr<SendEngine> engine_;
  std::unique_ptr<QueuePair> pair_;  // After what the device uses, so that it is destroyed first.
  std::optional<Watch> completion_watch_;
  std::string device_name_;
  std::uint32_t write_prefix_ = 0;
  bool event_requested_ = false;
  bool pair_works_ = false;
};

}  // namespace rocketnet::internal
