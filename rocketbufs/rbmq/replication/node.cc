#include "rbmq/replication/node.h"

#include <fmt/core.h>

#include "rbmq/replication/balancer.h"
#include "rbmq/replication/catalog.h"
#include "rbmq/replication/data_directory.h"
#include "rbmq/replication/edits.h"
#include "rbmq/replication/replica_set.h"
#include "rocketnet/log.h"

namespace rbmq::internal::replication {
namespace {

/// For a new data directory, whose etcd may have been mistyped. One that has joined waits for good.
constexpr Duration kFirstJoinTimeout = std::chrono::seconds(10);
constexpr Duration kBalanceInterval = std::chrono::milliseconds(500);
constexpr Duration kLongestHandover = std::chrono::seconds(10);

class BrokerNode final : public Node, private Catalog::Owner, private ReplicaSet::Owner {
 public:
  BrokerNode(Worker& worker, const NodeOptions& options, DataDirectory directory, bool alone)
      : worker_(worker),
        options_(options),
        alone_(alone),
        incarnation_(worker.random_seed() | 1),
        directory_(std::move(directory)),
        notifier_(worker, [this] { notify(); }),
        balance_timer_(worker, [this] {
          balance_due_ = true;
          hurry();
        }) {}

  Result<void> start(std::unique_ptr<rocketnet::cluster::CoordinationStore> store) {
    const rocketnet::storage::Folder& folder = directory_.folder();
    auto logs = folder.make_child(kLogsFolder).and_then([&](rocketnet::storage::Folder child) {
      return log::LogStore::open(worker_, std::move(child), {options_.sync_interval});
    });
    if (!logs) return fail(logs.error());
    logs_ = std::move(*logs);
    std::unique_ptr<ChangeLog> changes;
    if (store) {
      changes = open_shared_change_log(
          worker_, std::move(store), {options_.cluster_name, options_.lease, incarnation_}, state_);
    } else {
      auto opened = folder.make_child(kMetadataFolder).and_then([&](const auto& child) {
        return open_file_change_log(worker_, child, state_);
      });
      if (!opened) return fail(opened.error());
      changes = std::move(*opened);
    }
    join_deadline_ = worker_.deadline_after(kFirstJoinTimeout);
    Catalog::Owner& owner = *this;
    catalog_.emplace(worker_, state_, std::move(changes),
                     Catalog::Options{directory_.cluster(), options_.lease, !alone_}, owner);
    return {};
  }

  [[nodiscard]] const Result<void>& joined() const override { return joined_; }
  [[nodiscard]] BrokerId id() const override { return id_; }
  [[nodiscard]] const Metadata& metadata() const override { return state_.metadata(); }
  [[nodiscard]] Signal& changed() override { return changed_; }
  [[nodiscard]] bool has_room() const override { return logs_->has_room(); }
  [[nodiscard]] Signal& room() override { return logs_->room(); }

  [[nodiscard]] bool is_out_of_date() const override { return out_of_date_; }

  [[nodiscard]] Result<void> check_health() const override {
    if (!joined_) return joined_;
    if (Result<void> status = logs_->status(); !status) return status;
    if (!catalog_->status() || !replicas_) return catalog_->status();
    if (state_.broker(id_) == nullptr)
      return fail(Errc::kClosed, "the broker has been retired, and can be stopped");
    return replicas_->check_health();
  }

  [[nodiscard]] Outcome<std::shared_ptr<Leader>> leader(std::string_view topic,
                                                        PartitionIndex partition) override {
    const auto found = metadata().topics.find(topic);
    if (found == metadata().topics.end()) return refuse(no_such_topic(topic));
    if (partition < 0 || partition >= std::ssize(found->second.partitions)) {
      return refuse(
          Code::kUnknownTopicOrPartition,
          fmt::format("topic {} has no partition {}", rocketnet::quote(topic), partition));
    }
    std::shared_ptr<Term> term =
        replicas_ ? replicas_->term_of({found->second.id, partition}) : nullptr;
    if (!term) {
      return refuse(Code::kNotLeaderOrFollower,
                    "the broker does not lead the partition; ask for its leader");
    }
    if (term->is_ready()) return term;
    return refuse(Code::kOffsetNotAvailable,
                  "the partition's new leader waits for its in-sync replicas; try again");
  }

  [[nodiscard]] Pending create_topic(TopicRequest request, Done done) override {
    std::string name = request.name;
    return catalog_->submit(
        std::move(name),
        [this, wanted = std::move(request)](Draft& draft) {
          return draft_creation(draft, wanted, worker_.random_seed());
        },
        std::move(done));
  }

  [[nodiscard]] Pending delete_topic(std::string name, Done done) override {
    return catalog_->submit(
        name, [name](Draft& draft) { return draft_deletion(draft, name); }, std::move(done));
  }

  [[nodiscard]] Pending delete_topic_if(std::string name, TopicId id, Done done) override {
    return catalog_->submit(
        name, [name, id](Draft& draft) { return draft_deletion(draft, name, id); },
        std::move(done));
  }

  [[nodiscard]] Pending add_partitions(TopicRequest request, Done done) override {
    std::string name = request.name;
    return catalog_->submit(
        std::move(name),
        [wanted = std::move(request)](Draft& draft) { return draft_partitions(draft, wanted); },
        std::move(done));
  }

  [[nodiscard]] Pending change_config(std::string name,
                                      std::function<Outcome<void>(ConfigMap&)> edit,
                                      bool validate_only, Done done) override {
    // `edit` is a callback too, so it must end with the call.
    struct Call {
      std::function<Outcome<void>(ConfigMap&)> edit;
      Pending request{};
    };
    const auto call = std::make_shared<Call>(Call{std::move(edit)});
    call->request = catalog_->submit(
        name,
        [name, validate_only, weak = std::weak_ptr(call)](Draft& draft) {
          const auto open = weak.lock();
          return open ? draft_config(draft, name, open->edit, validate_only) : Outcome<void>();
        },
        std::move(done));
    return call;
  }

  [[nodiscard]] Pending retire(BrokerId broker, Done done) override {
    return catalog_->submit(
        Draft::kBrokers, [broker](Draft& draft) { return draft_retirement(draft, broker); },
        std::move(done));
  }

  void accept(rocketnet::Connection connection) override {
    if (alone_) return connection.close({Errc::kRefused, "the broker is in no cluster"});
    if (replicas_) return replicas_->accept(std::move(connection));
    // Another broker may see this one registered before it does itself.
    if (is_joining() && early_callers_.size() < 64)
      return early_callers_.push_back(std::move(connection));
    connection.close({Errc::kRefused, "the broker is not running"});
  }

  [[nodiscard]] Result<void> drain() override {
    if (replicas_ && !handover_deadline_) {
      handover_deadline_ =
          worker_.deadline_after(std::min<Duration>(2 * options_.lease, kLongestHandover));
      replicas_->begin_draining();
    }
    if (replicas_ && worker_.now() < *handover_deadline_ && replicas_->is_handing_over())
      return fail(Errc::kWouldBlock, "the broker is handing its partitions over");
    replicas_.reset();
    const bool finished = catalog_->finish();
    Result<void> closed = logs_->close();
    if (closed && !finished) return fail(Errc::kWouldBlock, "the broker is storing its metadata");
    return closed;
  }

  void add_metrics(rocketnet::Metrics& metrics) const override {
    logs_->add_metrics(metrics);
    if (replicas_) replicas_->add_metrics(metrics);
    metrics.gauge("rbmq_metadata_sequence", "The last change to the metadata that it has read",
                  static_cast<double>(state_.sequence()));
    metrics.counter("rbmq_metadata_changes_total", "Changes to the metadata that it has made",
                    static_cast<double>(catalog_->changes_made()));
  }

 private:
  [[nodiscard]] bool is_joining() const {
    return !joined_ && joined_.error().code() == Errc::kWouldBlock;
  }

  void on_read(const Touched& touched) override {
    read_at_ = worker_.now();
    if (replicas_) replicas_->note_read(true);
    if (std::exchange(out_of_date_, false)) on_leaders_changed();
    if (is_joining()) return try_to_join();
    if (!replicas_ || (!touched.brokers && !touched.everything && touched.partitions.empty()))
      return;
    const BrokerInfo* const self = state_.broker(id_);
    if (!alone_ && self != nullptr && self->incarnation != incarnation_) {
      return stop({Errc::kExists,
                   "another broker has started with a copy of this data directory, "
                   "and has taken its place; stop this one"});
    }
    replicas_->update(touched);
    publish();
  }

  void on_failure(const Error& why) override {
    const bool may_pass = why.code() == Errc::kRefused &&
                          (!directory_.cluster().empty() || worker_.now() < join_deadline_);
    if (is_joining() && !may_pass) return stop(why);
    // The others go on with changes that this broker cannot apply.
    if (catalog_->is_halted()) return stop(why);
    if (replicas_) replicas_->note_read(false);
    const bool left_behind =
        replicas_ && worker_.now() > read_at_ + options_.lease && replicas_->is_left_behind();
    if (std::exchange(out_of_date_, left_behind) == left_behind) return;
    // Its clients must be sent to look for the leaders elsewhere.
    if (left_behind) replicas_->resign();
    on_leaders_changed();
  }

  void try_to_join() {
    const Result<BrokerId> found = directory_.find_in(state_);
    if (!found) return stop(found.error());
    id_ = *found;
    // One that is alone must start on a full disk too, so it writes nothing if it is known.
    if (id_ == kNoBroker || (!alone_ && state_.broker(id_)->incarnation != incarnation_)) return;
    if (const Result<void> bound = directory_.bind(metadata().cluster_id, id_); !bound)
      return stop(bound.error());
    if (alone_) {
      state_.edit_broker(id_).endpoints = options_.endpoints;
      state_.edit_broker(id_).alive = true;
    }
    ReplicaSet::Owner& owner = *this;
    replicas_.emplace(worker_, state_, *logs_,
                      Peers::Options{id_, incarnation_, options_.lease, options_.network}, owner);
    for (rocketnet::Connection& caller : std::exchange(early_callers_, {}))
      replicas_->accept(std::move(caller));
    joined_ = {};
    publish();
  }

  /// Users hear of a change before other brokers are told that this one has it.
  void publish() {
    leaders_changed_ = false;
    changed_.notify();
    if (!replicas_) return;
    replicas_->announce_seen();
    if (!alone_ && !balance_timer_.running() && is_balancer() && may_need_balance(state_))
      balance_timer_.start(kBalanceInterval);
  }

  void stop(const Error& why) {
    if (joined_) rocketnet::log(rocketnet::LogLevel::kError, why.message());
    if (is_joining()) joined_ = fail(why);
    out_of_date_ = true;
    early_callers_.clear();
    replicas_.reset();
    catalog_->halt(why);
    on_leaders_changed();
  }

  /// Any broker could do it safely. One is enough.
  [[nodiscard]] bool is_balancer() const {
    const auto first = std::ranges::find_if(metadata().brokers,
                                            [](const auto& entry) { return entry.second.alive; });
    return first != metadata().brokers.end() && first->first == id_;
  }

  void add_changes(Draft& draft) override {
    if (is_joining()) {
      return draft_registration(draft, id_,
                                {.endpoints = options_.endpoints,
                                 .directory = directory_.id(),
                                 .incarnation = incarnation_},
                                worker_.random_seed());
    }
    if (!replicas_) return;
    replicas_->add_wishes(draft);
    if (std::exchange(balance_due_, false)) draft_balance(draft);
  }

  [[nodiscard]] bool has_spread(std::uint64_t sequence) const override {
    return !replicas_ || replicas_->has_spread(sequence);
  }

  void hurry() override { catalog_->hurry(); }
  void check_spread() override { catalog_->check_spread(); }

  void on_leaders_changed() override {
    leaders_changed_ = true;
    notifier_.schedule();
  }

  void on_term_changed(std::shared_ptr<Term> term) override {
    changed_terms_.push_back(std::move(term));
    notifier_.schedule();
  }

  void notify() {
    std::swap(changed_terms_, notified_terms_);
    for (const std::shared_ptr<Term>& term : notified_terms_) term->notify();
    notified_terms_.clear();
    if (std::exchange(leaders_changed_, false)) changed_.notify();
  }

  Worker& worker_;
  const NodeOptions options_;
  const bool alone_;
  const std::uint64_t incarnation_;
  DataDirectory directory_;
  std::unique_ptr<log::LogStore> logs_;
  ClusterState state_;

  Result<void> joined_ = fail(Errc::kWouldBlock, "the broker is joining its cluster");
  BrokerId id_ = kNoBroker;
  Time join_deadline_{};
  Time read_at_{};
  bool out_of_date_ = false;
  std::vector<rocketnet::Connection> early_callers_;
  std::optional<Time> handover_deadline_;

  Signal changed_;
  bool leaders_changed_ = false;
  std::vector<std::shared_ptr<Term>> changed_terms_;
  std::vector<std::shared_ptr<Term>> notified_terms_;
  Deferred notifier_;
  bool balance_due_ = false;
  rocketnet::Timer balance_timer_;

  std::optional<Catalog> catalog_;
  std::optional<ReplicaSet> replicas_;
};

}  // namespace

Result<std::unique_ptr<Node>> Node::open(
    Worker& worker, const NodeOptions& options,
    std::unique_ptr<rocketnet::cluster::CoordinationStore> store) {
  const bool alone = store == nullptr;
  Result<DataDirectory> directory =
      DataDirectory::open(*options.file_system, options.data_dir, alone, worker.random_seed());
  if (!directory) return fail(directory.error());
  auto node = std::make_unique<BrokerNode>(worker, options, std::move(*directory), alone);
  if (const Result<void> started = node->start(std::move(store)); !started)
    return fail(started.error());
  return node;
}

}  // namespace rbmq::internal::replication
