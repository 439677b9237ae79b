#include "replication/membership/membership.h"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>

#include "cluster/etcd_store.h"
#include "protocol/description.h"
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
                  const ClusterOptions& options, ClusterConfig proposed, std::string address,
                  std::function<void()> on_update, Duration timeout)
      : LeasedMembership(worker, std::move(store),
                         {"/nessie/" + options.name + "/", proposed.lease, timeout}),
        proposed_(std::move(proposed)),
        address_(std::move(address)),
        accepts_loss_(options.accept_loss),
        on_update_(std::move(on_update)) {
    set_record(encode_member({member_id(), address_}));
  }

  [[nodiscard]] Result<void> joined() const override { return join_result(); }
  [[nodiscard]] MemberId id() const override { return member_id(); }
  [[nodiscard]] std::shared_ptr<const MembershipView> view() const override { return published_; }
  void refresh() override { read_soon(); }

  void report(const NodeCondition& condition, const std::vector<MemberId>& dead) override {
    if (condition_ == condition && dead_ == dead) return;
    condition_ = condition;
    dead_ = dead;
    set_record(encode_member({id(), address_, condition}));
  }

  void amend(Membership::Edit edit, Membership::Done done) override {
    const auto edit_text = [this, edit = std::move(edit)] {
      ClusterConfig next = view_.config;
      return edit(next).map([&] { return encode_cluster_config(next); });
    };
    change_configuration(edit_text, std::move(done));
  }

 private:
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
    if (proposed_.groups != config.groups) {
      return fail(
          Errc::kInvalidArgument,
          fmt::format("a node has a shard for each 64 GiB, which makes {} on the store's nodes "
                      "and {} on this one; give it the same --memory",
                      config.groups, proposed_.groups));
    }
    if (proposed_.memory_bytes < config.memory_bytes || proposed_.slots < config.slots) {
      return fail(
          Errc::kInvalidArgument,
          fmt::format("the store's nodes have {} of memory and {} index slots, and this one "
                      "has {} and {}; give it the same --memory and --keys",
                      rocketnet::format_size(config.memory_bytes * config.groups),
                      config.slots * config.groups,
                      rocketnet::format_size(proposed_.memory_bytes * config.groups),
                      proposed_.slots * config.groups));
    }
    if (flags_of(config) == flags_of(proposed_)) return {};
    return fail(
        Errc::kInvalidArgument,
        fmt::format("the store was founded with {}, not {}; give the same, or found another "
                    "with --store",
                    flags_of(config), flags_of(proposed_)));
  }

  Result<void> load_members(std::span<const std::string> records) override {
    // One record changes at a time, and decoding them all would be quadratic in the nodes.
    const auto known = std::exchange(decoded_, {});
    view_.present.clear();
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
      view_.present.push_back(*member);
    }
    return {};
  }

  void on_read(const RoleLease& lease, bool steady) override {
    static_cast<RoleLease&>(view_) = lease;
    view_.unreachable = find_unreachable(view_.config, view_.present);
    judge_holders(steady);
    published_ = std::make_shared<const MembershipView>(view_);
    on_update_();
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
          fmt::format("node {} may be alive, and is not replaced since {}; bring it back, or give "
                      "it up with `nessie accept-loss`",
                      config.roles[role].address, allowed.error().message()));
    }
  }

  [[nodiscard]] Result<void> check_replaceable(unsigned role, RoleSet failed) const {
    const MemberId holder = view_.config.roles[role].holder;
    const Member* const alive = find_member(view_.present, holder);
    if (accepts_loss_ || (alive == nullptr && std::ranges::count(dead_, holder) != 0)) return {};
    // Unprotected keys of a node that may be dead must not keep its protected ones unavailable.
    const bool only_unprotected =
        role < view_.config.data_nodes && view_.config.recorded_depths(role) == 1;
    if (alive != nullptr ? alive->condition.has_unprotected_keys() : only_unprotected) {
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

  /// One whose donor is waiting comes first, and then data roles.
  [[nodiscard]] std::optional<unsigned> role_to_take() const {
    if (condition_.stopping || view_.is_unreachable(id())) return std::nullopt;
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
    if (expired == replaceable_.end()) return std::nullopt;
    const bool no_spare = std::ranges::all_of(
        view_.present, [&](const Member& member) { return config.role_of(member.id).has_value(); });
    const bool few_gone = view_.present.size() >= config.data_nodes;
    return no_spare && few_gone && config.formed() ? std::optional(*expired) : std::nullopt;
  }

  [[nodiscard]] std::optional<RoleChange> next_role_change() const override {
    const std::optional<unsigned> role = view_.role ? role_to_vacate() : role_to_take();
    if (!role) return std::nullopt;
    ClusterConfig next = view_.config;
    const MemberId holder = next.roles[*role].holder;
    if (view_.role) {
      next.vacate(*role);
    } else {
      next.assign(*role, id(), address_);
    }
    return RoleChange{encode_cluster_config(next), view_.is_present(holder) ? 0 : holder};
  }

  const ClusterConfig proposed_;
  const std::string address_;
  const bool accepts_loss_;
  const std::function<void()> on_update_;
  NodeCondition condition_;
  std::vector<MemberId> dead_;
  std::unordered_map<std::string, Member> decoded_;  ///< By their records.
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
                                           std::move(address), std::move(on_update), timeout);
}

}  // namespace nessie::internal
