#include "nessie/ring.h"

#include <map>
#include <optional>
#include <stdexcept>

namespace nessie::test {

using internal::ClusterConfig;
using internal::MemberId;
using internal::MembershipView;
using internal::Time;

/// Keeps the cluster config, and renews every member's view from a process of its own.
class Ring::Registry {
 public:
  struct Entry {
    rocketnet::Worker* worker = nullptr;
    std::string address;
    std::function<void()> on_update;
    std::shared_ptr<const MembershipView> view = std::make_shared<MembershipView>();
    bool cut_off = false;
    std::optional<unsigned> deaf_to{};
  };

  Registry(Timeline& timeline, ClusterOptions options)
      : timeline_(timeline), options_(std::move(options)) {
    process_.start(worker_, [this] {
      change([] {});
      worker_.poll(kLease / 6);
    });
  }

  Result<std::unique_ptr<internal::Membership>> join(Entry entry, internal::Capacity capacity) {
    MemberId id = 0;
    change([&] {
      if (config.roles.empty()) config = must(internal::first_cluster_config(options_, capacity));
      id = ++last_id_;
      members[id] = std::move(entry);
    });
    return std::make_unique<Seat>(*this, id);
  }

  /// Everything public here must be changed inside this.
  void change(const std::function<void()>& edit) {
    const ClusterConfig before = config;
    edit();
    revision_ += config == before ? 0 : 1;
    for (auto& [id, entry] : members) {
      if (!entry.cut_off) renew(id, entry);
    }
  }

  /// With an empty `address`, to nobody.
  void give(unsigned role, const std::string& address) {
    change([&] {
      internal::Role& post = config.roles.at(role);
      post = {0, address, ++config.epoch, post.since != 0};
      for (auto& [id, entry] : members) {
        if (entry.address == address) post.holder = id;
        if (entry.deaf_to == role) entry.deaf_to.reset();
      }
    });
  }

  ClusterConfig config;
  std::map<MemberId, Entry> members;
  bool refusing = false;

 private:
  static constexpr Duration kLease = 150ms;

  class Seat final : public internal::Membership {
   public:
    Seat(Registry& registry, MemberId id) : registry_(registry), id_(id) {}
    ~Seat() override {
      registry_.change([this] { registry_.members.erase(id_); });
    }

    [[nodiscard]] Result<void> joined() const override { return {}; }
    [[nodiscard]] MemberId id() const override { return id_; }
    [[nodiscard]] std::shared_ptr<const MembershipView> view() const override {
      return registry_.members.at(id_).view;
    }
    void refresh() override {}
    void report(const internal::NodeCondition& /*condition*/,
                const std::vector<MemberId>& /*dead*/) override {}
    void amend(Edit edit, Done done) override {
      Result<void> result = rocketnet::fail(Errc::kTimeout, "etcd does not answer");
      registry_.change([&] {
        if (!registry_.refusing) result = edit(registry_.config);
      });
      done(result);
    }

   private:
    Registry& registry_;
    MemberId id_;
  };

  void renew(MemberId id, Entry& entry) {
    MembershipView next = *entry.view;
    next.config = config;
    next.revision = revision_;
    next.present.clear();
    for (const auto& [other, its] : members) {
      if (!its.cut_off) next.present.push_back({other, its.address});
    }
    const std::optional<unsigned> role = config.role_of(id);
    next.deposed = next.deposed || (next.role && !role);
    const Duration skew = entry.worker->now() - timeline_.now();
    if (role && !next.role) next.serve_from = promised_until_[*role] + skew;
    if (role) next.serve_until = (promised_until_[*role] = timeline_.now() + kLease) + skew;
    next.role = role;
    if (entry.deaf_to) ++next.config.roles[*entry.deaf_to].since;
    entry.view = std::make_shared<MembershipView>(std::move(next));
    entry.on_update();
    entry.worker->wake();
  }

  Timeline& timeline_;
  const ClusterOptions options_;
  MemberId last_id_ = 0;
  std::int64_t revision_ = 0;
  std::map<unsigned, Time> promised_until_;
  rocket::sim::Process process_{timeline_};
  rocketnet::Worker worker_{process_.worker_options()};
};

Ring::Ring(const Shape& shape)
    : shape_(shape),
      registry_(std::make_unique<Registry>(timeline_,
                                           ClusterOptions{.data_nodes = shape.data_nodes,
                                                          .redundant_nodes = shape.redundant_nodes,
                                                          .scheme = shape.scheme})) {
  // A spare that is never used, so that a client always knows of somebody who is alive.
  start_host();
  for (unsigned role = 0; role < shape.data_nodes + shape.redundant_nodes; ++role) replace({role});
  await_repair();
}

Ring::~Ring() = default;

void Ring::start_host() {
  NodeOptions options = simulated_node_options(fmt::format("sim://node-{}", hosts_made_++));
  options.memory_bytes = shape_.memory_bytes;
  internal::TestHooks hooks{.shards_per_node = shape_.shards};
  if (shape_.keys != 0) hooks.index = {.slots_per_way = shape_.keys * 2 / 5 + 32, .ways = 3};
  options.evict = shape_.evict;
  const auto join = [this](rocketnet::Worker& worker, std::string address,
                           internal::Capacity capacity, std::function<void()> on_update, Duration) {
    return registry_->join({&worker, std::move(address), std::move(on_update)}, capacity);
  };
  hosts_.push_back(std::make_unique<SimulatedNode>(timeline_, options, join, 0, hooks));
}

SimulatedNode& Ring::holder(unsigned role) {
  const std::string& address = registry_->config.roles.at(role).address;
  for (const auto& host : hosts_) {
    if (host->address() == address) return *host;
  }
  throw std::logic_error("nobody alive holds the role");
}

Client Ring::connect(Mode mode, Duration timeout) {
  ClientOptions options = simulated_client_options(mode, timeout);
  options.worker = tester_.worker_options();
  return must(Client::connect(hosts_[0]->address(), options));
}

std::unique_ptr<BackgroundClient> Ring::connect_in_background(Mode mode) {
  return std::make_unique<BackgroundClient>(timeline_, hosts_[0]->address(),
                                            simulated_client_options(mode, kTimeout));
}

bool Ring::eventually(const std::function<bool()>& condition) {
  for (const Time deadline = timeline_.now() + kTimeout; !condition(); idle_for(5ms)) {
    if (timeline_.now() >= deadline) return false;
  }
  return true;
}

unsigned Ring::home_of(std::string_view key) const {
  const std::uint64_t hash =
      internal::hash_bytes(rocketnet::bytes_of(key), registry_->config.store);
  return static_cast<unsigned>(internal::scale(hash, shape_.data_nodes));
}

std::string Ring::key_at(unsigned shard, unsigned variant) const {
  return key_in_group(shard, 0, variant);
}

std::string Ring::key_in_group(unsigned role, unsigned group, unsigned variant) const {
  const ClusterConfig& config = registry_->config;
  for (unsigned attempt = 0;; ++attempt) {
    std::string key = fmt::format("key {}, try {}", variant, attempt);
    const std::uint64_t hash = internal::hash_bytes(rocketnet::bytes_of(key), config.store);
    const std::uint64_t shard = internal::scale(hash, config.tolerance_records.size());
    if (shard == config.shard_of(role, group)) return key;
  }
}

NodeStatus Ring::status(unsigned role) { return holder(role).server->status(); }

SchemeStatus Ring::status(Scheme scheme) {
  std::vector<NodeStatus> nodes;
  for (unsigned role = 0; role < shape_.data_nodes + shape_.redundant_nodes; ++role) {
    nodes.push_back(status(role));
  }
  for (const SchemeStatus& sum : sum_schemes(nodes)) {
    if (sum.scheme == scheme) return sum;
  }
  throw std::logic_error("the store does not have the scheme");
}

void Ring::kill(const Roles& roles) {
  for (const unsigned role : roles) {
    std::erase_if(hosts_, [dead = &holder(role)](const auto& host) { return host.get() == dead; });
  }
}

void Ring::replace(const Roles& roles) {
  for (const unsigned role : roles) {
    start_host();
    registry_->give(role, hosts_.back()->address());
  }
}

void Ring::vacate(unsigned role) { registry_->give(role, ""); }

void Ring::lose(const Roles& roles) {
  kill(roles);
  replace(roles);
  await_repair();
}

void Ring::await_repair() {
  const std::uint64_t epoch = registry_->config.epoch;
  const bool repaired = eventually([&] {
    for (unsigned role = 0; role < shape_.data_nodes + shape_.redundant_nodes; ++role) {
      const NodeStatus node = status(role);
      if (node.epoch != epoch || node.state != NodeState::kReady) return false;
      const auto exposed = [](const SchemeStatus& row) { return row.tolerance < row.scheme.extra; };
      if (node.role == NodeRole::kData && std::ranges::any_of(node.schemes, exposed)) return false;
    }
    return true;
  });
  if (!repaired) throw std::runtime_error("the store did not repair itself");
}

void Ring::cut_off(unsigned role) {
  registry_->change(
      [&] { registry_->members.at(registry_->config.roles[role].holder).cut_off = true; });
}

void Ring::pause(unsigned role) {
  cut_off(role);
  holder(role).process.pause();
}

void Ring::resume_all() {
  for (const auto& host : hosts_) host->process.resume();
}

void Ring::deafen(unsigned follower, unsigned shard) {
  registry_->change(
      [&] { registry_->members.at(registry_->config.roles[follower].holder).deaf_to = shard; });
  idle_for(1ms);  // The node reads its view.
}

void Ring::reconnect_all() {
  registry_->change([&] {
    for (auto& [id, entry] : registry_->members) {
      entry.cut_off = false;
      entry.deaf_to.reset();
    }
  });
}

void Ring::refuse_amendments(bool refusing) {
  registry_->change([&] { registry_->refusing = refusing; });
}

unsigned Ring::depths(unsigned role) { return registry_->config.recorded_depths(role); }

}  // namespace nessie::test
