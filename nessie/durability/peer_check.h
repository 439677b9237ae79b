#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "durability/lineage.h"
#include "nessie/node.h"
#include "protocol/description.h"
#include "storage/io_thread.h"

namespace nessie::internal {

/// Asks a peer which mark of the sender's it remembers, and then has it remember `mark` instead,
/// unless that says nothing.
struct CompareFolderRequest {
  static constexpr Method kMethod = Method::kCompareFolder;
  using Reply = RunMark;

  std::uint64_t shard = 0;  ///< The sender's.
  RunMark mark{};
};

/// Finds out whether a shard of a `--peers` store has returned with less than it once had. Each
/// shard tells its counterpart on every other node how far its journal has got, and asks after a
/// start what they remember. It belongs to the worker's thread.
class PeerCheck {
 public:
  /// `position` is where the journal in `folder` was found to end. It blocks, and `worker` must
  /// outlive it. Errors: those of `read_lineage`, and of writing its file.
  [[nodiscard]] static Result<std::unique_ptr<PeerCheck>> open(rocketnet::Worker& worker,
                                                               const storage::Folder& folder,
                                                               const Description& own,
                                                               const NodeOptions& options,
                                                               storage::LogPosition position);
  PeerCheck(const PeerCheck&) = delete;
  PeerCheck& operator=(const PeerCheck&) = delete;
  ~PeerCheck();

  /// Whether some peer has neither answered nor failed to. That ends within a few seconds.
  [[nodiscard]] bool asking() const { return unasked_ > 0; }
  /// Fails for good once a peer knows of writes that the folder lacks. Errors: kLost.
  [[nodiscard]] const Result<void>& verdict() const { return verdict_; }
  /// Fails while a peer has other settings than this node. Errors: kProtocol, kDenied.
  [[nodiscard]] Result<void> check_agreement() const;

  void answer(const Responder& responder, const CompareFolderRequest& request);
  /// `synced` is how far the journal is durable.
  void advance(Time now, storage::LogPosition synced);
  [[nodiscard]] Time next_deadline() const;

  /// From now on it tells and saves without delay.
  void hurry();
  /// Whether the peers that it can reach know the last position, and its own file is up to date.
  [[nodiscard]] bool settled() const;

 private:
  struct Peer {
    unsigned shard = 0;
    std::unique_ptr<RpcClient> client{};
    RunMark told{};
    bool asked = false;
    std::optional<Error> disagreement{};
  };

  PeerCheck(rocketnet::Worker& worker, storage::Folder folder, const Description& own,
            const NodeOptions& options, Lineage lineage);

  Task<> follow_for_ever(Peer& peer);
  Task<Result<void>> ask(Peer& peer);
  Task<> tell_while_connected(Peer& peer);
  [[nodiscard]] Result<void> compare_settings(const Peer& peer, const Description& theirs) const;
  void note_outcome(Peer& peer, const Result<void>& outcome);
  void save(Time now);

  rocketnet::Worker& worker_;
  const storage::Folder folder_;
  const ShardMap shard_map_;
  const unsigned shard_;
  const rocketnet::ConnectOptions connect_options_;
  Lineage lineage_;
  RunMark mark_;
  Result<void> verdict_;
  std::vector<Peer> peers_;
  std::size_t unasked_ = 0;
  bool started_ = false;
  bool listed_ = false;  ///< This run is in `lineage_`.
  bool saved_ = false;   ///< It is in the file too, so peers may be told of it.
  bool hurried_ = false;
  Scheduler scheduler_{worker_};
  Time expire_at_{};  ///< When to look for calls that are overdue.

  Time save_at_ = Time::max();
  bool saving_run_ = false;
  Result<void> save_outcome_;  ///< It belongs to `thread_` while that is busy.
  storage::IoThread thread_;
};

}  // namespace nessie::internal
