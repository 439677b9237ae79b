#pragma once

#include <string_view>

#include "rbmq/common/outcome.h"
#include "rocketnet/rights.h"

namespace rbmq::internal {

using rocketnet::Right;

/// Applies RBMQ's rules to one client's rights, in the same way on every port. Patterns of rights
/// match the names of topics and of groups alike. Any right on a name lets a client see that it
/// exists, and its figures.
///
/// It borrows both of its arguments. Each `check` logs its refusal. Errors: kDenied.
class Authorizer {
 public:
  Authorizer(const rocketnet::Rights& rights, std::string_view peer)
      : rights_(rights), peer_(peer) {}
  /// For either kind of connection.
  template <class Connection>
  [[nodiscard]] static Authorizer of(const Connection& connection) {
    return {connection.peer_rights(), connection.peer()};
  }

  [[nodiscard]] const rocketnet::Rights& rights() const { return rights_; }

  // Topics. An internal one holds the state of every group, so it needs the right on everything.

  [[nodiscard]] bool allows_topic(Right right, std::string_view topic) const {
    return rights_.allows_everything(right) ||
           (!is_internal_topic(topic) && rights_.allows(right, topic));
  }
  [[nodiscard]] Result<void> check_topic(Right right, std::string_view topic) const {
    if (allows_topic(right, topic)) return {};
    return fail(deny_topic(right, topic));
  }
  [[nodiscard]] bool sees_topic(std::string_view topic) const;
  /// A refusal names `wanted`, the right that the client is most likely to be after.
  [[nodiscard]] Result<void> check_sees_topic(std::string_view topic,
                                              Right wanted = Right::kRead) const;

  // Subscriptions. The right must cover all that a pattern could match, so no message is checked.

  /// For a topic's name, or a pattern with `*` and `>`.
  [[nodiscard]] Result<void> check_pattern(Right right, std::string_view pattern) const;
  /// For one of Redis's patterns.
  [[nodiscard]] Result<void> check_glob(std::string_view glob) const;

  // Groups. A member takes messages from the others and moves their position, which is a write.

  [[nodiscard]] Result<void> check_group(Right right, std::string_view group) const {
    return rights_.check(right, group, peer_);
  }
  [[nodiscard]] bool sees_group(std::string_view group) const;
  [[nodiscard]] Result<void> check_sees_group(std::string_view group,
                                              Right wanted = Right::kRead) const;
  /// Whether reports show it a group's progress in a topic. The topic's admin is shown every one.
  [[nodiscard]] bool sees_group_on(std::string_view topic, std::string_view group) const;
  /// For joining a queue group, or creating it.
  [[nodiscard]] Result<void> check_member(std::string_view pattern, std::string_view group) const;
  [[nodiscard]] Result<void> check_group_deletion(std::string_view pattern,
                                                  std::string_view group) const;
  /// Any member can fail a record, and so have it written to the group's dead-letter topic.
  [[nodiscard]] Result<void> check_dead_letters(Right right, std::string_view topic) const;

 private:
  [[nodiscard]] Error deny_topic(Right right, std::string_view topic) const;
  [[nodiscard]] bool allows_pattern(Right right, std::string_view pattern) const;

  const rocketnet::Rights& rights_;
  std::string_view peer_;
};

/// The result of a check as stored topics report it, under one of Kafka's codes for a lacking
/// right.
[[nodiscard]] inline Outcome<void> as_outcome(const Result<void>& allowed,
                                              Code code = Code::kTopicAuthorizationFailed) {
  if (allowed) return {};
  return refuse(code, std::string(allowed.error().message()));
}

}  // namespace rbmq::internal
