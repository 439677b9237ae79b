#pragma once

#include <array>
#include <optional>
#include <unordered_map>
#include <vector>

#include "core/link.h"
#include "transport/rdma/path_dialer.h"
#include "transport/rdma/send_engine.h"

namespace rocketnet::internal {

/// A link over one or more queue pairs. Frames travel as a stream cut into sends.
///
/// rdma_link_paths.cc opens the paths and survives their failure, and rdma_link_regions.cc exposes
/// regions on them.
class RdmaLink final : public Link, private Path::Owner {
 public:
  RdmaLink(LinkSetup setup, std::string peer);

  // One of these opens the first path.
  [[nodiscard]] Result<void> dial(const Endpoint& listener);
  void answer(CmId id, const CmHello& request);

  std::size_t poll() override;
  [[nodiscard]] std::string atomic_domain() const override { return first_card_; }

 private:
  /// A listener's end of a further path, until the caller has dialled it.
  struct Offer {
    Offer(CmId listening, std::string secret)
        : id(std::move(listening)), token(std::move(secret)) {}

    CmId id;
    std::string token;
    std::optional<Watch> watch;
  };

  struct PathSlot {
    std::shared_ptr<Path> path;  ///< Null before it is opened, and after it has failed.
    std::unique_ptr<Offer> offer;
    bool used = false;
    bool reported = false;                          ///< We have told the peer that it has failed.
    std::optional<std::uint32_t> received_by_peer;  ///< From the peer's report of the same.
  };

  struct Exposure {
    std::shared_ptr<Memory> memory;
    Access access = Access::kNone;
    std::array<SharedRegistration, kMaxCards> registrations{};  ///< By path.
  };

  [[nodiscard]] std::size_t backlog_bytes() const override { return engine_.backlog_bytes(); }
  void enqueue(std::span<const Op> batch, Ticket first) override;
  void enqueue_control(Bytes head, Bytes tail) override;
  void transmit() override;
  void transmit_last() override;
  void shut() override;
  bool on_frame(const FrameHeader& header, Bytes body) override;
  void on_trusted() override;
  void on_goodbye(const Error& why) override;
  bool arm() override;
  void on_tick() override;
  [[nodiscard]] std::size_t queue_memory() const override { return engine_.allocated_bytes(); }
  void shrink_queue() override { engine_.shrink(); }

  void serve(Path& path) override;
  void note_failure() override { heat(); }
  [[nodiscard]] bool needs_serving(Path& path) const;
  void take_completions(Path& path);
  void on_send(Path& path, Bytes data);
  /// Ends the link once the cards have stopped using memory for it, without waiting for that.
  void end_after_stopping(const Error& why);
  [[nodiscard]] Path& main_path() const { return *slots_[engine_.main_path()].path; }
  [[nodiscard]] std::weak_ptr<RdmaLink> weak();

  // rdma_link_paths.cc
  [[nodiscard]] Path::Setup setup_of_path(unsigned number, std::string secret);
  void on_unanswered() override;
  void on_ready(Path& path) override;
  void offer_paths();
  void on_offer_taken(unsigned number);
  [[nodiscard]] bool take_offer(const PathOfferBody& offer, std::string_view address);
  void on_path_failure(Path& path);
  void on_path_stopped(unsigned number);
  [[nodiscard]] bool on_failure_report(unsigned number, std::uint32_t received);
  void recover_from(unsigned number);

  // rdma_link_regions.cc
  Result<std::uint32_t> grant(const std::shared_ptr<Memory>& memory, Access access) override;
  void withdraw(std::uint32_t key) override;
  void start_pin(const std::shared_ptr<Memory>& memory, Access access,
                 const std::shared_ptr<PinState>& state) override;
  [[nodiscard]] RegistrationFlags flags_on(const Path& path, const Exposure& exposure) const;
  void grant_in_background(std::uint32_t key, const Path& path);
  void announce(std::uint32_t key, unsigned path, SharedRegistration registration);
  void release_exposures();

  std::array<PathSlot, kMaxCards> slots_;
  SendEngine engine_;
  DomainName domain_;
  std::string first_card_;
  std::uint32_t write_prefix_ = 0;
  Duration waited_for_grant_{};
  bool opening_access_ = false;  ///< The caller must not be welcomed yet.
  std::optional<Error> ending_;
  bool peer_said_goodbye_ = false;
  bool all_stopped_ = false;

  std::optional<PathDialer> dialer_;  ///< A caller's.
  std::vector<std::string> unused_cards_;

  std::unordered_map<std::uint32_t, Exposure> exposures_;
  const std::uint32_t first_key_;
  std::uint32_t next_key_ = first_key_;
};

}  // namespace rocketnet::internal
