#pragma once

#include <deque>

#include "base/system.h"
#include "rbmq/records/record_reader.h"
#include "rbmq/replication/node.h"

namespace rocket::test {

/// A lone broker's `Node` with its logs in memory, so that a test decides when each is committed,
/// has room, or loses its leader. Topics get the ids 1, 2 and so on.
class MemoryNode final : public rbmq::internal::replication::Node {
 public:
  using Code = rbmq::internal::Code;
  using Pending = rbmq::internal::Pending;
  using Signal = rbmq::internal::Signal;
  using TopicRequest = rbmq::internal::replication::TopicRequest;
  template <class T>
  using Outcome = rbmq::internal::Outcome<T>;

  struct Log {
    std::deque<std::string> batches;
    rbmq::Offset start = 0;
    rbmq::Offset committed = 0;
    rbmq::Offset end = 0;
  };

  MemoryNode(rocketnet::Worker& worker, const rbmq::internal::replication::Endpoints& endpoints);

  void add_topic(const std::string& name, int partitions = 1);
  void remove_topic(const std::string& name);
  /// Appends and commits, as another producer would.
  void add_batch(const std::string& topic, int partition, std::string batch);
  [[nodiscard]] Log& log(const std::string& topic, int partition = 0);
  /// While commits are held, appends wait.
  void hold_commits(bool holds);
  void set_room(bool has_room);
  /// Ends every term, which drops what was not committed. The next has the next epoch.
  void change_leaders();

  /// What `append` and `can_commit` say.
  Outcome<void> disk{};
  /// Nothing is in memory, and each slice lies in a file.
  bool is_cold = false;
  bool is_cut_off = false;

  [[nodiscard]] const rocketnet::Result<void>& joined() const override { return joined_; }
  [[nodiscard]] rbmq::internal::BrokerId id() const override { return 1; }
  [[nodiscard]] const rbmq::internal::replication::Metadata& metadata() const override {
    return metadata_;
  }
  Signal& changed() override { return changed_; }
  [[nodiscard]] rocketnet::Result<void> check_health() const override { return {}; }
  Outcome<std::shared_ptr<rbmq::internal::replication::Leader>> leader(std::string_view topic,
                                                                       int partition) override;
  [[nodiscard]] bool has_room() const override { return has_room_; }
  [[nodiscard]] bool is_out_of_date() const override { return is_cut_off; }
  Signal& room() override { return room_; }
  void accept(rocketnet::Connection /*connection*/) override {}

  Pending create_topic(TopicRequest request, Done done) override;
  Pending delete_topic(std::string name, Done done) override;
  Pending add_partitions(TopicRequest request, Done done) override;
  Pending change_config(std::string name,
                        std::function<Outcome<void>(rbmq::internal::ConfigMap&)> edit,
                        bool validate_only, Done done) override;
  Pending retire(rbmq::internal::BrokerId broker, Done done) override;

 private:
  class Term;
  using Key = std::pair<std::string, int>;

  void later(std::function<void()> task);
  template <class T>
  [[nodiscard]] Pending answer(std::function<void(T)> done, T result);
  void end_term(const Key& key, Code why);

  const rocketnet::Result<void> joined_{};
  rbmq::internal::replication::Metadata metadata_;
  rbmq::internal::TopicId last_id_ = 0;
  std::map<Key, std::shared_ptr<Log>> logs_;
  std::map<Key, std::shared_ptr<Term>> terms_;
  bool holds_commits_ = false;
  bool has_room_ = true;
  Signal changed_;
  Signal room_;
  rbmq::internal::RecordReader reader_;
  std::vector<std::function<void()>> tasks_;
  rbmq::internal::Deferred runner_;
};

}  // namespace rocket::test
