#pragma once

#include <functional>
#include <memory>

#include "replication/membership/membership.h"

namespace nessie::internal {

/// Shows one generation of a store's shards as if it were the whole store, so that nothing below
/// need know of resizing. Before its time a generation has its roles and may not serve; after its
/// time the member seems to have been deposed.
class GenerationMembership final : public Membership {
 public:
  /// `store` must outlive it, and its view must have that generation or an attempt to make it.
  /// `on_report` follows each `report`.
  GenerationMembership(Membership& store, std::uint64_t generation, std::function<void()> on_report)
      : store_(store), generation_(generation), on_report_(std::move(on_report)) {}

  [[nodiscard]] std::uint64_t generation() const { return generation_; }
  /// As last reported.
  [[nodiscard]] const NodeCondition& condition() const { return condition_; }
  [[nodiscard]] const std::vector<MemberId>& dead() const { return dead_; }

  [[nodiscard]] Result<void> joined() const override { return store_.joined(); }
  [[nodiscard]] MemberId id() const override { return store_.id(); }
  [[nodiscard]] std::shared_ptr<const MembershipView> view() const override;
  void refresh() override { store_.refresh(); }
  void report(const NodeCondition& condition, const std::vector<MemberId>& dead) override;
  /// Before its time only the tolerance records can be changed. `done` never runs once this has
  /// been destroyed.
  void amend(Edit edit, Done done) override;

 private:
  Membership& store_;
  const std::uint64_t generation_;
  const std::function<void()> on_report_;
  NodeCondition condition_;
  std::vector<MemberId> dead_;
  mutable std::shared_ptr<const MembershipView> source_;  ///< Of `shown_`.
  mutable std::shared_ptr<const MembershipView> shown_;
  const std::shared_ptr<bool> lifetime_ = std::make_shared<bool>();
};

}  // namespace nessie::internal
