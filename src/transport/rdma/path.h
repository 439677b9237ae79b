#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "transport/rdma/cm.h"
#include "transport/rdma/cm_hello.h"
#include "transport/rdma/send_queue.h"

namespace rocketnet::internal {

/// One queue pair of a connection, between one card at each end. It belongs to the worker's thread.
/// path_connect.cc opens it.
class Path final : public CompletionQueue::Member, public std::enable_shared_from_this<Path> {
 public:
  /// The connection. It is called only between handlers, and not after `close`.
  class Owner {
   public:
    virtual ~Owner() = default;
    /// The path can send.
    virtual void on_ready(Path& path) = 0;
    /// A request to connect has had no answer so far. It may yet get one.
    virtual void on_unanswered() = 0;
    /// The path has completions.
    virtual void serve(Path& path) = 0;
    /// The path has a `failure`. This one may be called at any time, and must only take note.
    virtual void note_failure() = 0;
  };

  struct Setup {
    Owner* owner = nullptr;
    std::shared_ptr<Reactor> reactor;
    RdmaOptions options;
    DomainName domain;    ///< The closed one makes it a path of srdma://.
    unsigned number = 0;  ///< The connection's first path is 0.
    KeyId key_id{};
    std::string secret{};
    std::uint32_t first_key = 0;
  };

  enum class Cause {
    kBroken,   ///< The path has failed. Another one may work.
    kHungUp,   ///< The peer has ended it.
    kMistake,  ///< An operation was wrong, at one end or the other.
    kStale,    ///< A request to connect was rejected, and is worth repeating.
  };
  struct Fault {
    Error why;
    Cause cause = Cause::kBroken;
  };

  /// From the card with the address `source`, or from any if that is empty. After `answer_timeout`
  /// without an answer it tells its owner.
  [[nodiscard]] static Result<std::shared_ptr<Path>> dial(Setup setup, const std::string& source,
                                                          const Endpoint& listener,
                                                          Duration answer_timeout);
  Path(Setup setup, CmId id);

  /// For the identifier of a request. It is accepted if `key` has signed it, and else fails.
  void answer(const CmHello& request, const Result<std::string>& key);
  void reject(const Error& why) { id_->reject(why); }
  /// A listener's first path refuses the peer's reads and writes until this has called `done`.
  void allow_remote_access(std::function<void()> done);

  /// Has the setup thread stop the queue pair. By `done`, all that arrived has been recorded.
  void stop(std::function<void()> done);
  /// Disconnects. With `stop_now` it waits until the card has stopped using memory for the path.
  void close(bool stop_now);
  /// Keeps the first failure.
  void mark_failed(Error why, Cause cause = Cause::kBroken);
  /// Has every completion so far recorded.
  void collect();
  /// Waits for the sends in flight, which closing would drop: a round trip, but never for long.
  void await_sends(bool peer_is_stalled);
  /// An idle queue pair has no keepalive. A stopped peer's card still answers this; a dead one's
  /// does not.
  void probe_liveness();

  [[nodiscard]] unsigned number() const { return setup_.number; }
  [[nodiscard]] const CmId& id() const { return *id_; }
  [[nodiscard]] const std::optional<Fault>& failure() const { return failure_; }
  [[nodiscard]] bool was_ready() const { return was_ready_; }
  [[nodiscard]] bool stopping() const { return stopping_; }
  [[nodiscard]] bool works() const { return was_ready_ && !failure_ && !stopping_; }

  // Once it `was_ready`.
  [[nodiscard]] const CmHello& peer_hello() const { return theirs_; }
  [[nodiscard]] bool has_atomics() const {
    return ours_.has(CmHello::kHasAtomics) && theirs_.has(CmHello::kHasAtomics);
  }
  [[nodiscard]] const Device& device() const { return *device_; }
  /// Not after `close`.
  [[nodiscard]] Domain& domain() const { return pair_->domain(); }
  [[nodiscard]] ReceiveQueue& receives() { return *receives_; }
  [[nodiscard]] RdmaSendQueue& sends() { return *sends_; }

 private:
  void record(const ibv_wc& completion) override;
  void dispatch() override;
  void on_device_failure(const DeviceFailure& failure) override;
  void release_buffers() override;

  /// Runs `work` on the setup thread and then, unless the path has failed or closed, `next` here.
  void in_background(std::function<Result<void>()> work, std::function<Result<void>()> next);

  // path_connect.cc
  [[nodiscard]] Result<void> on_cm_event(const CmEvent& event);
  [[nodiscard]] Result<void> create_pair(std::function<Result<void>()> next);
  [[nodiscard]] Result<void> start_pair(bool allow_access, std::function<Result<void>()> next);
  [[nodiscard]] Result<void> send_request();
  [[nodiscard]] Result<void> on_reply(Bytes private_data);
  [[nodiscard]] Result<StateChange> change_to(ibv_qp_state state);
  [[nodiscard]] Result<void> checked_for_request(int status, const char* what);
  [[nodiscard]] rdma_conn_param prepare_parameters(const CmHello* request);
  void become_ready();
  [[nodiscard]] bool encrypted() const { return setup_.domain.kind == DomainName::Kind::kClosed; }

  Setup setup_;
  std::optional<CmId> id_;
  std::optional<Watch> cm_watch_;
  std::optional<Timer> answer_timer_;
  Duration answer_timeout_{};
  bool is_caller_ = false;
  CmHello ours_;
  CmHello theirs_;

  CompletionQueue* shared_ = nullptr;
  CompletionQueue::MemberId member_id_ = 0;
  std::shared_ptr<QueuePair> pair_;
  const Device* device_ = nullptr;
  std::uint32_t port_ = 0;
  std::unique_ptr<ReceiveQueue> receives_;
  std::unique_ptr<RdmaSendQueue> sends_;

  std::optional<Fault> failure_;
  bool was_ready_ = false;
  bool stopping_ = false;
  bool closed_ = false;
};

}  // namespace rocketnet::internal
