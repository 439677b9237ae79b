#include "replication/membership/membership.h"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>

#include "cluster/etcd_store.h"
#include "protocol/description.h"
#include "replication/membership/resize_rules.h"
#include "rocketnet/log.h"

namespace nessie::internal {
namespace {

using rocketnet::log;
using rocketnet::LogLevel;
using rocketnet::cluster::CoordinationStore;
using rocketnet::cluster::LeasedMembership;
using rocketnet::cluster::RoleLease;

std::string flags_of(const ClusterConfig& config) {
  return fmt::format("--data-nodes {} --redundant-nodes {} --lease {}s", config.data_nodes,
                     config.redundant_nodes, config.lease.count());
}

/// Gives a `LeasedMembership` Nessie's records, and its rules for replacing a node.
class StoreMembership final : public Membership, private LeasedMembership {
 public:
  StoreMembership(rocketnet::Worker& worker, std::unique_ptr<CoordinationStore> store,
                  const ClusterOptions& options, ClusterConfig proposed, Capacity capacity,
                  std::string address, std::function<void()> on_update, Duration timeout)
      : LeasedMembership(worker, std::move(store),
                         {"/nessie/" + options.name + "/", proposed.lease, timeout}),
        proposed_(std::move(proposed)),
        capacity_(std::move(capacity)),
        address_(std::move(address)),
        accepts_loss_(options.accept_loss),
        on_update_(std::move(on_update)) {
    publish_record();
  }

  [[nodiscard]] Result<void> joined() const override { return join_result(); }
  [[nodiscard]] MemberId id() const override { return member_id(); }
  [[nodiscard]] std::shared_ptr<const MembershipView> view() const override { return published_; }
  void refresh() override { read_soon(); }

  void report(const NodeCondition& condition, const std::vector<MemberId>& dead) override {
    if (condition_ == condition && dead_ == dead) return;
    condition_ = condition;
    dead_ = dead;
    publish_record();
  }

  void amend(Membership::Edit edit, Membership::Done done) override {
    const auto edit_text = [this, edit = std::move(edit)] {
      ClusterConfig next = view_.config;
      return edit(next).map([&] { return encode_cluster_config(next); });
    };
    change_configuration(edit_text, std::move(done));
  }

 private:
  void publish_record() {
    set_record(encode_member(
        {member_id(), address_, condition_, proposed_.memory_bytes, proposed_.slots}));
  }

  [[nodiscard]] std::string first_configuration() const override {
    return encode_cluster_config(proposed_);
  }
  [[nodiscard]] const rocketnet::cluster::Configuration& configuration() const override {
    return view_.config;
  }

  Result<void> load_configuration(std::string_view text) override {
    Result<ClusterConfig> next = decode_cluster_config(text);
    if (!next) return fail(next.error());
    return check_continuity(*next).and_then([&] { return check_options(*next); }).map([&] {
      view_.config = std::move(*next);
    });
  }

  [[nodiscard]] Result<void> check_options(const ClusterConfig& config) const {
    const auto is_foreign = [&](const DiskClaim& claim) { return claim.store != config.store; };
    if (std::ranges::any_of(capacity_.claims, is_foreign)) {
      return fail(Errc::kInvalidArgument,
                  "the data directory belongs to another store than the one in etcd; check --store "
                  "and --data-dir, or if etcd has lost its data, restore that");
    }
    const auto is_later = [&](const DiskClaim& claim) { return claim.term > config.epoch; };
    if (std::ranges::any_of(capacity_.claims, is_later)) {
      return fail(Errc::kInvalidArgument,
                  "the data directory is newer than what etcd has of the store; give etcd its "
                  "latest data back");
    }
    if (proposed_.durable != config.durable) {
      return fail(Errc::kInvalidArgument,
                  config.durable ? "the store keeps its keys on disk; give this node a --data-dir"
                                 : "the store was founded without --data-dir; leave it out, or "
                                   "dump the store and restore it into another --store");
    }
    if (proposed_.groups != config.groups) {
      return fail(
          Errc::kInvalidArgument,
          fmt::format("a node has a shard for each 64 GiB, which makes {} on the store's nodes "
                      "and {} on this one; give it the same --memory",
                      config.groups, proposed_.groups));
    }
    if (std::max(capacity_.memory_bytes, capacity_.most_memory_bytes) < config.memory_bytes ||
        std::max(capacity_.slots, capacity_.most_slots) < config.slots) {
      return fail(
          Errc::kInvalidArgument,
          fmt::format("the store's nodes have {} of memory and {} index slots, and this one "
                      "has {} and {}; give it the same --memory and --keys",
                      rocketnet::format_size(config.memory_bytes * config.groups),
                      config.slots * config.groups,
                      rocketnet::format_size(proposed_.memory_bytes * config.groups),
                      proposed_.slots * config.groups));
    }
    // A resize must not outdate the nodes' command lines.
    ClusterConfig expected = proposed_;
    if (config.generation != 0 || config.resize.data_nodes == proposed_.data_nodes) {
      expected.data_nodes = config.data_nodes;
    }
    if (published_ || flags_of(config) == flags_of(expected)) return {};
    return fail(
        Errc::kInvalidArgument,
        fmt::format("the store was founded with {}, not {}; give the same, or found another "
                    "with --store",
                    flags_of(config), flags_of(proposed_)));
  }

  Result<void> load_members(std::span<const std::string> records) override {
    // One record changes at a time, and decoding them all would be quadratic in the nodes.
    const auto known = std::exchange(decoded_, {});
    registered_.clear();
    for (const std::string& record : records) {
      const auto found = known.find(record);
      const std::optional<Member> member =
          found != known.end() ? found->second : decode_member(record);
      if (!member && !published_) {
        return fail(Errc::kProtocol,
                    "nodes of this store run another version of Nessie; stop them all first, or "
                    "found another store with --store");
      }
      if (!member || member->id == 0) continue;
      decoded_.emplace(record, *member);
      registered_.push_back(*member);
    }
    return {};
  }

  void on_read(const RoleLease& lease, bool steady) override {
    static_cast<RoleLease&>(view_) = lease;
    list_present();
    view_.unreachable = find_unreachable(view_.config, view_.present);
    judge_holders(steady);
    published_ = std::make_shared<const MembershipView>(view_);
    on_update_();
  }

  void list_present() {
    const ClusterConfig& config = view_.config;
    view_.retired = std::ranges::count(config.retired, id()) != 0;
    view_.present.clear();
    for (const Member& member : registered_) {
      if (std::ranges::count(config.retired, member.id) != 0) continue;
      NodeCondition& condition = view_.present.emplace_back(member).condition;
      if (condition.generation == config.generation) continue;
      condition = {.stopping = condition.stopping,
                   .depths = condition.depths,
                   .unreachable = condition.unreachable};
    }
  }

  /// The role whose disk this node has.
  [[nodiscard]] std::optional<unsigned> claimed_role() const {
    for (const DiskClaim& claim : capacity_.claims) {
      if (view_.config.honours(claim)) return static_cast<unsigned>(claim.role);
    }
    return std::nullopt;
  }

  void on_join_ended() override { on_update_(); }

  /// Sorts the holders that are gone or unreachable by whether they may be replaced. When etcd
  /// returns from an outage every lease may expire at once, so whoever is first back gives the
  /// holders time to register again, rather than discard their data.
  void judge_holders(bool steady) {
    const ClusterConfig& config = view_.config;
    const std::vector<MemberId> held_back = std::exchange(view_.irreplaceable, {});
    replaceable_.clear();
    if (!steady) return;
    RoleSet failed = 0;
    RoleSet doubtful = 0;  // The leases of nodes that fail together do not expire together.
    const std::vector<MemberId> unheard = condition_.unheard.value_or(std::vector<MemberId>());
    for (unsigned role = 0; role < config.roles.size(); ++role) {
      const MemberId holder = config.roles[role].holder;
      if (holder != 0 && (!view_.is_present(holder) || view_.is_unreachable(holder))) {
        failed |= only(role);
      }
      if (std::ranges::count(unheard, holder) != 0) doubtful |= only(role);
    }
    for (unsigned role = 0; role < config.roles.size(); ++role) {
      if ((failed & only(role)) == 0) continue;
      const Result<void> allowed = check_replaceable(role, failed | doubtful);
      if (allowed) {
        replaceable_.push_back(role);
        continue;
      }
      view_.irreplaceable.push_back(config.roles[role].holder);
      if (std::ranges::count(held_back, config.roles[role].holder) != 0) continue;
      log(LogLevel::kWarning,
          fmt::format("node {} may {}, and is not replaced since {}; bring it back, or give "
                      "it up with `nessie accept-loss`",
                      config.roles[role].address, config.durable ? "return" : "be alive",
                      allowed.error().message()));
    }
  }

  [[nodiscard]] Result<void> check_replaceable(unsigned role, RoleSet failed) const {
    const MemberId holder = view_.config.roles[role].holder;
    const Member* const alive = find_member(view_.present, holder);
    const bool durable = view_.config.durable;
    // A disk is known to be gone only when its node has started again without it.
    const bool gone = durable ? view_.config.roles[role].address == address_
                              : std::ranges::count(dead_, holder) != 0;
    if (accepts_loss_ || (alive == nullptr && gone)) return {};
    // Unprotected keys that may have ended with their node must not keep the rest unavailable.
    const unsigned depths = role < view_.config.data_nodes ? view_.config.recorded_depths(role) : 0;
    const bool unprotected = durable ? (depths & 1) != 0 : depths == 1;
    if (alive != nullptr && !durable ? alive->condition.has_unprotected_keys() : unprotected) {
      return fail(Errc::kWouldBlock, "its keys under the scheme none would be lost");
    }
    return check_recoverable(view_.config, view_.present, failed);
  }

  /// Unless this is so, the spare would do no better than a holder that is alive but unreachable.
  [[nodiscard]] bool reached_by_homes() const {
    return std::ranges::all_of(view_.present, [this](const Member& member) {
      return !watches(view_.config, member.id, id()) || view_.is_unreachable(member.id) ||
             hears_from(view_.config, member, id());
    });
  }

  /// The role that this node had before it was restarted, by its disk or else by its address.
  [[nodiscard]] std::optional<unsigned> former_role() const {
    if (const std::optional<unsigned> claimed = claimed_role()) return claimed;
    const std::vector<Role>& roles = view_.config.roles;
    const auto found = std::ranges::find(roles, address_, &Role::address);
    return found != roles.end() ? view_.config.role_of(found->holder) : std::nullopt;
  }

  /// One whose donor is waiting comes first, and then data roles.
  [[nodiscard]] std::optional<unsigned> role_to_take() const {
    if (condition_.stopping || view_.retired || view_.is_unreachable(id())) return std::nullopt;
    if (const std::optional<unsigned> own = view_.config.durable ? former_role() : std::nullopt) {
      const Role& former = view_.config.roles[*own];
      const bool may_take = claimed_role()
                                ? former.address == address_ || !view_.is_present(former.holder)
                                : std::ranges::count(replaceable_, *own) != 0;
      return may_take ? own : std::nullopt;
    }
    std::optional<unsigned> first;
    for (unsigned role = 0; role < view_.config.roles.size(); ++role) {
      const Role& candidate = view_.config.roles[role];
      if (candidate.holder == 0 && view_.is_present(candidate.donor)) return role;
      const bool may_replace = std::ranges::count(replaceable_, role) != 0 &&
                               (!view_.is_present(candidate.holder) || reached_by_homes());
      if (!first && (candidate.holder == 0 || may_replace)) first = role;
    }
    return first;
  }

  /// One whose holder's lease has expired, if no spare is there to take it.
  [[nodiscard]] std::optional<unsigned> role_to_vacate() const {
    const ClusterConfig& config = view_.config;
    const auto expired = std::ranges::find_if(
        replaceable_, [&](unsigned role) { return !view_.is_present(config.roles[role].holder); });
    // A disk is of less use once its role has been vacant, so that is put off while nothing waits.
    if (expired == replaceable_.end() || (config.durable && !condition_.held_up)) {
      return std::nullopt;
    }
    const bool no_spare = std::ranges::all_of(
        view_.present, [&](const Member& member) { return config.role_of(member.id).has_value(); });
    const bool few_gone = view_.present.size() >= config.data_nodes;
    return no_spare && few_gone && config.formed() ? std::optional(*expired) : std::nullopt;
  }

  /// The configuration with the capacity that every node now has, if that is more.
  [[nodiscard]] std::optional<ClusterConfig> grown_config() const {
    const ClusterConfig& config = view_.config;
    const auto is_here = [this](const Role& role) { return view_.is_present(role.holder); };
    if (!std::ranges::all_of(config.roles, is_here)) return std::nullopt;
    std::uint64_t memory_bytes = UINT64_MAX;
    std::uint64_t slots = UINT64_MAX;
    for (const Member& member : view_.present) {
      memory_bytes = std::min(memory_bytes, member.memory_bytes);
      slots = std::min(slots, member.slots);
    }
    if (memory_bytes <= config.memory_bytes && slots <= config.slots) return std::nullopt;
    ClusterConfig next = config;
    next.memory_bytes = std::max(memory_bytes, config.memory_bytes);
    next.slots = std::max(slots, config.slots);
    return next;
  }

  [[nodiscard]] std::optional<RoleChange> next_role_change() const override {
    const std::optional<unsigned> role = view_.role ? role_to_vacate() : role_to_take();
    if (!role) {
      if (!view_.role) return std::nullopt;
      std::optional<ClusterConfig> next = next_resize_step(view_.config, view_.present);
      if (!next) next = grown_config();
      return next ? std::optional(RoleChange{encode_cluster_config(*next)}) : std::nullopt;
    }
    ClusterConfig next = view_.config;
    const MemberId holder = next.roles[*role].holder;
    if (view_.role) {
      next.vacate(*role);
    } else if (claimed_role() == role) {
      next.reassign(*role, id(), address_);
    } else {
      next.assign(*role, id(), address_);
    }
    return RoleChange{encode_cluster_config(next), view_.is_present(holder) ? 0 : holder};
  }

  const ClusterConfig proposed_;
  const Capacity capacity_;
  const std::string address_;
  const bool accepts_loss_;
  const std::function<void()> on_update_;
  NodeCondition condition_;
  std::vector<MemberId> dead_;
  std::unordered_map<std::string, Member> decoded_;  ///< By their records.
  std::vector<Member> registered_;
  MembershipView view_;
  std::shared_ptr<const MembershipView> published_;
  std::vector<unsigned> replaceable_;  ///< Roles, in order.
};

}  // namespace

Result<std::unique_ptr<Membership>> join_membership(rocketnet::Worker& worker,
                                                    const ClusterOptions& options,
                                                    std::string address, Capacity capacity,
                                                    std::function<void()> on_update,
                                                    Duration timeout,
                                                    std::unique_ptr<CoordinationStore> store) {
  Result<ClusterConfig> proposed = check_store_name(options.name).and_then([&] {
    return first_cluster_config(options, capacity);
  });
  if (!proposed) return fail(proposed.error());
  proposed->store = worker.random_seed();
  if (!store) {
    auto etcd = rocketnet::cluster::open_etcd_store(
        worker, {options.etcd, LeasedMembership::call_timeout(options.lease), options.etcd_ca,
                 options.etcd_cert, options.etcd_key});
    if (!etcd) return fail(etcd.error());
    store = std::move(*etcd);
  }
  return std::make_unique<StoreMembership>(worker, std::move(store), options, std::move(*proposed),
                                           std::move(capacity), std::move(address),
                                           std::move(on_update), timeout);
}

}  // namespace nessie::internal
